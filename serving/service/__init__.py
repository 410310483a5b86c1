"""`afra serve`."""
