"""Weighted draws from many groups at once, at a cost per draw that hardly grows with the catalogue."""

import numpy as np

NOTHING = -1


class Pool:
    """Entries in groups. `items` is what each entry stands for, by default its own index; `weights` are per item."""

    def __init__(self, groups: np.ndarray, weights: np.ndarray, items: np.ndarray | None = None) -> None:
        order = np.argsort(groups, kind="stable")
        self._items = order if items is None else items[order]
        self._starts = np.concatenate([[0], np.cumsum(np.bincount(groups))])
        self.weigh(weights)

    def weigh(self, weights: np.ndarray) -> None:
        self._running = np.concatenate([[0], np.cumsum(weights[self._items])])

    def draw(self, groups: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """An item of each group, or NOTHING where the group has no weight."""
        low, high = (self._running[self._starts.take(groups + end, mode="clip")] for end in (0, 1))
        points = np.minimum(low + uniform * (high - low), np.nextafter(high, 0))
        entries = np.searchsorted(self._running, points, side="right") - 1
        return np.where(high > low, self._items.take(entries, mode="clip"), NOTHING)


def choose(shares: np.ndarray | list[float], uniform: np.ndarray) -> np.ndarray:
    """An index for each uniform number. `shares` is [choices], or [numbers, choices]."""
    running = np.cumsum(shares, axis=-1)
    return (running[..., :-1] <= uniform[:, None] * running[..., -1:]).sum(axis=-1)
