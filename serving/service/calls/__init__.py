"""The calls: each takes a body or a query, and gives JSON. They know nothing of HTTP, and may block."""
