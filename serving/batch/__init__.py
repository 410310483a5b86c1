"""Lists for every customer, on Beam."""
