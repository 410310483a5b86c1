"""All that is kept of the answers: counts whose size does not grow with the number of cases, and that add up."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from afra.schemas.metrics import LIST_LENGTH, MODES, SEGMENTS

GROUPS = 1024  # users are hashed into this many groups, and the bootstrap draws groups
MISS = LIST_LENGTH  # ranks count from 0, and one past the list stands for a miss
SAMPLES = 3


class Sample(NamedTuple):
    """One case, to show in the report."""

    priority: tuple[bool, int]
    history: list[tuple[int, int]]  # the last few (entity, item)
    earlier: int  # how many events came before those
    chosen: int
    lists: np.ndarray  # [models, LIST_LENGTH]


@dataclass
class Tally:
    ranks: np.ndarray  # [models, MODES, SEGMENTS, GROUPS, MISS + 1] cases
    twin_ranks: np.ndarray  # [twins, the model and its twin, SEGMENTS, GROUPS, MISS + 1] cases
    recommended: np.ndarray  # [models, items] bool
    means: dict[str, np.ndarray] = field(default_factory=dict)  # of lists' properties: [sum and count, models]
    users: int = 0
    unavailable: int = 0
    period: tuple[int, ...] = ()
    samples: list[Sample] = field(default_factory=list)
    not_finite: set[str] = field(default_factory=set)
    ranking: set[str] = field(default_factory=set)
    twin_failures: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def empty(models: int, twins: int, items: int) -> Tally:
        cells = (len(SEGMENTS), GROUPS, MISS + 1)
        ranks, twin_ranks = np.zeros((models, len(MODES), *cells), np.int32), np.zeros((twins, 2, *cells), np.int32)
        return Tally(ranks, twin_ranks, np.zeros((models, items), bool))

    @staticmethod
    def merge(tallies: Iterable[Tally]) -> Tally:
        first, *others = tallies
        total = Tally.empty(len(first.ranks), len(first.twin_ranks), first.recommended.shape[1])
        for tally in (first, *others):
            total.ranks += tally.ranks
            total.twin_ranks += tally.twin_ranks
            total.recommended |= tally.recommended
            total.users += tally.users
            total.unavailable += tally.unavailable
            total.not_finite |= tally.not_finite
            total.ranking |= tally.ranking
            total.twin_failures |= tally.twin_failures
            total.add_times(tally.period)
            total.add_samples(tally.samples)
            for name, (sums, counts) in tally.means.items():
                total.add_to_mean(name, sums, counts)
        return total

    def add_to_mean(self, name: str, sums: np.ndarray, counts: np.ndarray) -> None:
        self.means[name] = self.means.get(name, 0.0) + np.stack([sums, counts])

    def add_times(self, times: Iterable[int]) -> None:
        if every := [*self.period, *times]:
            self.period = (min(every), max(every))

    def add_samples(self, samples: list[Sample]) -> None:
        self.samples = sorted(self.samples + samples, key=lambda sample: sample.priority)[:SAMPLES]


def count_ranks(counts: np.ndarray, ranks: np.ndarray, segments: np.ndarray, user_hash: np.ndarray) -> None:
    """Adds `ranks` [cases, n] to `counts` [n, SEGMENTS, GROUPS, MISS + 1]."""
    case, segment = np.nonzero(segments)
    group = (user_hash[case] % GROUPS).astype(np.intp)
    np.add.at(counts, (np.arange(ranks.shape[1]), segment[:, None], group[:, None], ranks[case]), 1)


def ranks_of(items: np.ndarray, lists: np.ndarray) -> np.ndarray:
    """[cases, models] the place of each case's item in `lists` [cases, models, LIST_LENGTH]."""
    found = lists == items[:, None, None]
    return np.where(found.any(axis=2), found.argmax(axis=2), MISS)
