"""A simulated fashion shop, shaped like the data of the AFRA paper. docs/simulator.md gives its rules."""

from afra.datasets.shop.folder import simulate

__all__ = ["simulate"]
