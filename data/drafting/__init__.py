"""Drafts a config from the tables: `afra init`."""
