"""All that is kept of the models' answers: sums that add up across workers, and do not grow with the number of cases.

Sums are kept per group of users, because the bootstrap draws whole groups.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from afra.evaluation.sample_customers import SampleCustomer, first_few
from afra.schemas.metrics import LIST_LENGTH, SEGMENTS

GROUPS = 1024  # users are hashed into this many
MISS = LIST_LENGTH  # ranks count from 0, and one past the list stands for a miss


@dataclass(frozen=True)
class GroupSums:
    """The two halves of a weighted mean, for several predictors that were asked about the same cases."""

    gains: np.ndarray  # [predictors, GROUPS]
    weights: np.ndarray  # [GROUPS]

    @staticmethod
    def of(gains: np.ndarray, user_hash: np.ndarray, weights: np.ndarray | None = None) -> GroupSums:
        """From `gains` [cases, predictors]. Without `weights`, each case weighs 1."""
        weights = np.ones(len(gains)) if weights is None else weights
        group = _groups(user_hash)
        sums = [np.bincount(group, column * weights, GROUPS) for column in gains.T]
        return GroupSums(np.array(sums), np.bincount(group, weights, GROUPS))

    def __add__(self, other: GroupSums) -> GroupSums:
        return GroupSums(self.gains + other.gains, self.weights + other.weights)

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    def mean(self, predictor: int) -> float:
        return float(self.gains[predictor].sum() / self.total_weight) if self.total_weight else 0.0


@dataclass
class Accumulator:
    # By mode, [models, SEGMENTS, GROUPS, MISS + 1]: the number of cases at each rank, and what they were worth.
    ranks: dict[str, np.ndarray] = field(default_factory=dict)
    values: dict[str, np.ndarray] = field(default_factory=dict)
    sums: dict[tuple[str, ...], GroupSums] = field(default_factory=dict)  # `Questions` says what the keys are
    properties: dict[str, np.ndarray] = field(default_factory=dict)  # of the lists: [sum and count, models]
    recommended: np.ndarray | bool = False  # [models, items] whether an item was in any list
    samples: list[SampleCustomer] = field(default_factory=list)
    not_finite: set[str] = field(default_factory=set)  # the models that have given a score that is no finite number
    ranking: set[str] = field(default_factory=set)  # and those that have given two items different scores
    served_failures: dict[str, str] = field(default_factory=dict)  # why a served version could not answer

    @staticmethod
    def merge(parts: Iterable[Accumulator]) -> Accumulator:
        total = Accumulator()
        for part in parts:
            for name in ("ranks", "values", "sums", "properties"):
                for key, value in getattr(part, name).items():
                    add_to(getattr(total, name), key, value)
            total.recommended = total.recommended | part.recommended
            total.samples = first_few(total.samples + part.samples)
            total.not_finite |= part.not_finite
            total.ranking |= part.ranking
            total.served_failures |= part.served_failures
        return total


def add_to(totals: dict[Any, Any], key: Any, value: Any) -> None:
    totals[key] = totals[key] + value if key in totals else value


def count_ranks(
    ranks: np.ndarray, segments: np.ndarray, user_hash: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """[models, SEGMENTS, GROUPS, MISS + 1], from `ranks` [cases, models] and `segments` [cases, SEGMENTS]."""
    shape = (len(SEGMENTS), GROUPS, MISS + 1)
    case, segment = np.nonzero(segments)
    group, weights = _groups(user_hash[case]), None if weights is None else weights[case]
    cells = (np.ravel_multi_index((segment, group, column[case]), shape) for column in ranks.T)
    return np.array([np.bincount(cell, weights, np.prod(shape)).reshape(shape) for cell in cells])


def ranks_of(items: np.ndarray, lists: np.ndarray) -> np.ndarray:
    """[cases, models] the place of each case's item in `lists` [cases, models, LIST_LENGTH]."""
    found = lists == items[:, None, None]
    return np.where(found.any(axis=2), found.argmax(axis=2), MISS)


def _groups(user_hash: np.ndarray) -> np.ndarray:
    return (user_hash % GROUPS).astype(np.intp)
