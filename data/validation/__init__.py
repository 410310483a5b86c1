"""Faults, density and drift."""
