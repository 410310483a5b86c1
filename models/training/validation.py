"""The validation cases, on which training decides when to stop and fits what follows the network."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from afra.models.features.interaction_stats import InteractionStats
from afra.models.features.training_data import TrainingData, of_users
from afra.schemas.sequences import Part, Sequences

MAX_USER_SHARE = 0.08


class Validation(NamedTuple):
    chunk: Sequences
    is_held_out: np.ndarray  # [the chunk's events]
    users: pa.Array  # who are held out whole; none where the split marks the cases

    def sample(self, eligible: np.ndarray, count: int) -> np.ndarray:
        """At most `count` of the held-out events that are `eligible`, in order."""
        cases = np.flatnonzero(self.is_held_out & eligible)
        return np.sort(np.random.default_rng(0).permutation(cases)[:count])


def hold_out(data: TrainingData, stats: InteractionStats, targets: int) -> Validation:
    """The events that the split marks for validation, or else all those of some users, with about so many targets.

    Holding out users, not days, lets the model learn the latest days from the start.
    """
    chunk = next(data.chunks_with_validation())
    marked = chunk.part == Part.VALIDATION
    if marked.any():
        return Validation(chunk, marked, chunk.users[:0])
    count = int(min(MAX_USER_SHARE, targets / max(stats.targets.sum(), 1)) * stats.users)
    drawn = np.random.default_rng(0).permutation(len(chunk.lengths))[: min(count, len(chunk.lengths) // 2)]
    users = chunk.users.take(np.sort(drawn))
    if 2 * (of_users(chunk, users) & chunk.target).sum() > stats.targets.sum():  # a few users have nearly all targets
        users = users[:0]
    return Validation(chunk, of_users(chunk, users), users)
