"""The kinds of model: arrays and tensors in, scores out."""
