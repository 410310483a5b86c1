"""Fits a model to the sequences and exports it."""
