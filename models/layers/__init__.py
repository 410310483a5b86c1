"""Keras layers that the neural kinds share."""
