"""Reads tables as Arrow batches."""
