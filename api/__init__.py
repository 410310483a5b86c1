"""AFRA: a sequential recommender for shops."""
