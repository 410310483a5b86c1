"""Labels, negative sampling and losses."""
