"""What crosses a boundary: config, catalogue, sequences, requests, model folders and metrics."""
