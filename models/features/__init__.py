"""The training data, and what is known of each item."""
