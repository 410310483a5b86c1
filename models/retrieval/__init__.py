"""Finds a few candidates among many items."""
