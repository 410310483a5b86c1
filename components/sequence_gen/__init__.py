"""From the user's tables to ordered, split sequences and the catalogue."""
