"""For each item, the few recommendable items most strongly tied to it."""

import numpy as np
import scipy.sparse as sparse

from afra.models.features.keys import State, remap_rows


class Neighbours:
    """`items` and `strengths` are [item numbers, count], strongest first, and padded with 0.

    A model with several such tables gives each a `prefix` for its keys in the state.
    """

    def __init__(self, keys: np.ndarray, count: int, previous: State | None, prefix: str = "") -> None:
        self._prefix = prefix
        self.items = np.zeros((len(keys), count), np.int32)
        self.strengths = np.zeros((len(keys), count), np.float32)
        if previous:
            items, strengths = previous[f"{prefix}neighbours"], previous[f"{prefix}strengths"]
            old_keys = previous["usage/keys"][: len(items)]
            renumbered = remap_rows(np.arange(len(keys), dtype=np.int32), keys, old_keys)
            self.items = remap_rows(renumbered[items], old_keys, keys)
            self.strengths = remap_rows(strengths, old_keys, keys)

    def replace(self, start: int, ties: sparse.spmatrix) -> None:
        """Takes the strongest of each row of `ties`, whose first row is item `start`. No item is its own neighbour."""
        ties, count = ties.tocoo(), self.items.shape[1]
        other = ties.row + start != ties.col
        rows, columns, strengths = ties.row[other], ties.col[other], ties.data[other]
        order = np.argsort(rows * (strengths.max(initial=0) + 1.0) - strengths.astype(np.float64), kind="stable")
        rank = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
        kept, places = order[rank < count], rank[rank < count]
        for table, values in ((self.items, columns), (self.strengths, strengths)):
            table[start : start + ties.shape[0]] = 0
            table[rows[kept] + start, places] = values[kept]

    def state(self) -> State:
        return {f"{self._prefix}neighbours": self.items, f"{self._prefix}strengths": self.strengths}
