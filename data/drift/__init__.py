"""Compares the tables with those of the last accepted run."""
