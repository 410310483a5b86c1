"""Live signals: counts of the latest events, and the head that re-scores a model's items with them."""
