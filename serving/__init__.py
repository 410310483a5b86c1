"""From a request to a ranked list: the exported graph, its client and the local server."""
