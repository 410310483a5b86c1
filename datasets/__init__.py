"""Data to try AFRA on."""
