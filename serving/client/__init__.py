"""Asks an exported model from Python."""
