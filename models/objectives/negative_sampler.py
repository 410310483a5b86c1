"""Draws the items that a true one is scored against, by stratified sampling, which seldom repeats an item."""

import numpy as np

from afra.models.learner import Task

POPULARITY_POWER = 0.5


class NegativeSampler:
    """`counts` is each item number's labels. An item without any is never drawn: it may not have existed yet.

    `source` is `uniform`, `popularity`, or `category`, which draws evenly within the true item's category.
    """

    def __init__(self, task: Task, source: str, counts: np.ndarray) -> None:
        self.items = np.flatnonzero(counts).astype(np.int32)
        self._group = np.zeros(len(counts), np.int32)
        if source == "category" and task.recommend.category:
            task.of_targets(self._group)[:] = task.catalogue.target.first_codes(task.recommend.category) + 1
        # The items lie along a line, group by group, each as long as its weight. A draw is a spot on that line.
        self._ordered = self.items[np.argsort(self._group[self.items], kind="stable")]
        weights = counts[self._ordered] ** (POPULARITY_POWER if source == "popularity" else 0.0)
        groups = self._group[self._ordered]
        self._item_ends = np.cumsum(weights)
        self._group_lengths = np.bincount(groups, weights, minlength=self._group.max() + 1)
        self._group_starts = np.cumsum(self._group_lengths) - self._group_lengths
        self.sampling_probability = np.zeros(len(counts), np.float32)  # in one draw, within the item's group
        self.sampling_probability[self._ordered] = weights / self._group_lengths[groups]

    def for_each(self, targets: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """[targets, count] item numbers, from each target's own group."""
        group = self._group[targets][:, None]
        spots = (np.arange(count) + rng.random((len(targets), count))) / count
        return self._at(self._group_starts[group] + spots * self._group_lengths[group])

    def shared(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """At most `count` distinct items for a whole batch, and each one's logQ correction (Bengio and Senécal 2008).

        Added to an item's score, the correction lets it stand for the items that were not drawn.
        """
        spots = (np.arange(count) + rng.random(count)) / count
        items, times = np.unique(self._at(spots * self._item_ends[-1]), return_counts=True)
        expected = count * self.sampling_probability[items]
        # Stratified draws cannot miss an item that spans two of their strata.
        return items, np.log(np.where(expected >= 2, 1, times / expected), dtype=np.float32)

    def _at(self, spots: np.ndarray) -> np.ndarray:
        places = np.searchsorted(self._item_ends, spots, side="right")
        return self._ordered[np.minimum(places, len(self._ordered) - 1)]
