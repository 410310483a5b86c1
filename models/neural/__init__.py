"""What the transformer and the LTR network share: rows, item embeddings and the training loop."""
