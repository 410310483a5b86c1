"""Paths, atomic publishing, the output folder and the registry of versions."""
