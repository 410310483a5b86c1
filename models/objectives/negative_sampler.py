"""Draws items to score against the true one."""

import numpy as np

from afra.models.learner import Task

POPULARITY_POWER = 0.5


class Negatives:
    """Draws among the items that have been a target: any other may not have existed yet."""

    def __init__(self, task: Task, source: str, allowed: np.ndarray) -> None:
        self.items = np.flatnonzero((task.stats.targets > 0) & allowed).astype(np.int32)
        group = np.zeros(len(allowed), np.int32)
        if source == "category" and task.recommend.category:
            task.of_targets(group)[:] = task.catalogue.target.first_codes(task.recommend.category) + 1
        self._ordered = self.items[np.argsort(group[self.items], kind="stable")]
        weights = task.stats.targets[self._ordered] ** (POPULARITY_POWER if source == "popularity" else 0.0)
        self._ends = np.cumsum(weights)
        totals = np.bincount(group[self._ordered], weights, minlength=group.max() + 1)
        self._group, self._totals, self._starts = group, totals, np.cumsum(totals) - totals
        self.chance = np.zeros(len(allowed), np.float32)  # in one draw, within the item's group
        self.chance[self._ordered] = weights / totals[group[self._ordered]]

    def for_each(self, targets: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """[targets, count], from each target's own group. Evenly spaced draws seldom repeat an item."""
        group = self._group[targets][:, None]
        spots = (np.arange(count) + rng.random((len(targets), count))) / count
        return self._at(self._starts[group] + spots * self._totals[group])

    def shared(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Distinct items for a whole batch, and the log of how many items each stands for."""
        spots = (np.arange(count) + rng.random(count)) / count
        items, times = np.unique(self._at(spots * self._ends[-1]), return_counts=True)
        expected = count * self.chance[items]
        # Evenly spaced draws cannot miss an item that spans two of their strata.
        return items, np.log(np.where(expected >= 2, 1, times / expected), dtype=np.float32)

    def _at(self, spots: np.ndarray) -> np.ndarray:
        return self._ordered[np.minimum(np.searchsorted(self._ends, spots, side="right"), len(self._ordered) - 1)]
