"""The diagnostics of the MARS paper: the position discount, and what the item embeddings have learned."""
