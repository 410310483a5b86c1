"""The DAG, and the engines that run it."""
