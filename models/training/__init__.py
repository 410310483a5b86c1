"""Packing, the train step and the loop that the neural kinds share, and the trainer of every kind."""
