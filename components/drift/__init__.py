"""Compares the data with the last accepted run's, before anything is trained."""
