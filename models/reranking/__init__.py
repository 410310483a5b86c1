"""A second stage that corrects the network's scores by what can be counted: stacking (Wolpert 1992)."""
