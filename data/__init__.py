"""From the shop's tables to ordered, split sequences and the catalogue."""
