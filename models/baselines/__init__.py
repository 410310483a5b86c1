"""The kinds that count and train nothing."""
