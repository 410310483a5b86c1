"""What one pass over the log says about its size and about each item. Settings and priors follow from it."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from afra.models.features.keys import State, item_keys, remap_rows
from afra.models.features.members import membership
from afra.models.features.training_data import TrainingData
from afra.schemas.catalogue import NO_TIME, Catalogue
from afra.schemas.sequences import Sequences

NEVER = np.iinfo(np.int64).max
LONG_AGO = -(2**31)  # the release time of an item that nothing dates: it must not pass for a new one
ORDER_SAMPLE = 300_000
ORDER_SHRINKAGE = 200  # with too few recurrences to tell, order is taken to matter
_PER_ITEM = {"events": 0, "targets": 0, "first_time": NEVER, "parents": 0}


@dataclass(frozen=True)
class InteractionStats:
    keys: np.ndarray  # this and the next four are per item number
    events: np.ndarray
    targets: np.ndarray
    first_time: np.ndarray
    parents: np.ndarray  # how many items hold it as a member
    users: int
    sequences: int  # the users who have a target
    last_time: int
    history: float  # the median number of events before a target
    order: float  # how much more alike neighbouring events are than any two of one user: 1 where order says nothing
    basket_size: float  # the mean number of targets in a basket that has any

    @staticmethod
    def measure(log: TrainingData, catalogue: Catalogue) -> InteractionStats:
        events, targets = np.zeros((2, catalogue.size), np.int64)
        first_time, users, sequences, last_time, shape = np.full(catalogue.size, NEVER), 0, 0, NO_TIME, None
        for chunk in log.chunks():
            events += np.bincount(chunk.item, minlength=catalogue.size)
            targets += np.bincount(chunk.item[chunk.target], minlength=catalogue.size)
            users, last_time = users + len(chunk.lengths), int(chunk.time.max(initial=last_time))
            sequences += np.count_nonzero(np.bincount(chunk.user[chunk.target]))
            if catalogue.timed:
                np.minimum.at(first_time, chunk.item, chunk.time)
            if shape is None and chunk.target.any():
                basket_size = chunk.target.sum() / len(np.unique(chunk.basket_start[chunk.target]))
                shape = float(np.median(chunk.position[chunk.target])), _order(chunk), float(basket_size)
        parents = membership(catalogue).getnnz(axis=0)
        return InteractionStats(
            item_keys(catalogue),
            events,
            targets,
            first_time,
            parents,
            users,
            sequences,
            last_time,
            *(shape or (0.0, 0.0, 1.0)),
        )

    def state(self) -> State:
        return {f"usage/{field.name}": np.asarray(getattr(self, field.name)) for field in fields(self)}

    @staticmethod
    def restore(state: State, catalogue: Catalogue) -> InteractionStats:
        saved = {field.name: state[f"usage/{field.name}"] for field in fields(InteractionStats)}
        keys = item_keys(catalogue)
        moved: dict[str, Any] = {
            name: remap_rows(saved[name], saved["keys"], keys, fill) for name, fill in _PER_ITEM.items()
        }
        return InteractionStats(
            keys=keys, **moved, **{name: value.item() for name, value in saved.items() if not value.ndim}
        )

    def release_times(self, catalogue: Catalogue) -> np.ndarray:
        """When each recommendable item's age starts: at `created`, else at its first event, else LONG_AGO.

        Every use of age reads this: the age curve, the half-life, conditions on age, and the report's freshness.
        """
        created = catalogue.target.created
        first_event = self.first_time[1 : len(created) + 1]
        return np.select([created != NO_TIME, first_event != NEVER], [created, first_event], LONG_AGO)


def _order(chunk: Sequences) -> float:
    """How often a pair of neighbouring items recurs, in the real order over a shuffled one."""
    count = min(len(chunk), ORDER_SAMPLE)
    items, user, follows = chunk.item[:count].astype(np.int64), chunk.user[:count], chunk.position[1:count] > 0
    shuffled = items[np.argsort(user + np.random.default_rng(0).random(count))]

    def recurrences(items: np.ndarray) -> float:
        _, times = np.unique((items[:-1] << 32 | items[1:])[follows], return_counts=True)
        return float(times @ (times - 1))

    return (recurrences(items) + ORDER_SHRINKAGE * 2) / (recurrences(shuffled) + ORDER_SHRINKAGE)
