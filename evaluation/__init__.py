"""Asks the exported models about the test cases, measures their lists, and decides which may be pushed."""
