"""The validation cases, on which training decides when to stop and fits what follows the network."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from afra.models.features.interaction_stats import InteractionStats
from afra.models.features.training_data import TrainingData, of_users
from afra.models.learner import Task
from afra.schemas.sequences import Part, Sequences

VALIDATION_CASES = 8_000
MAX_USER_SHARE = 0.08


class Validation(NamedTuple):
    chunk: Sequences
    is_held_out: np.ndarray  # [the chunk's events]
    cases: np.ndarray  # a sample of the held-out targets, in order
    users: pa.Array  # who are held out whole; none where the split marks the events
    # These two know nothing of what is held out. Counts that did would flatter the early steps, which lean on counts.
    rest: TrainingData
    task: Task


def hold_out(data: TrainingData, task: Task, targets: int) -> Validation:
    """The events that the split marks for validation, or else all those of some users, with about so many targets.

    Holding out users, not days, lets the model learn the latest days from the start.
    """
    chunk = next(data.chunks_with_validation())
    is_held_out, users = chunk.part == Part.VALIDATION, chunk.users[:0]
    if not is_held_out.any():
        users = _draw_users(chunk, task.stats, targets)
        is_held_out, data = of_users(chunk, users), data.without(users)
        task = replace(task, stats=InteractionStats.measure(data, task.catalogue))
    cases = np.flatnonzero(is_held_out & chunk.target & (task.stats.targets[chunk.item] > 0))
    cases = np.sort(np.random.default_rng(0).permutation(cases)[:VALIDATION_CASES])
    return Validation(chunk, is_held_out, cases, users, data, task)


def _draw_users(chunk: Sequences, stats: InteractionStats, targets: int) -> pa.Array:
    count = int(min(MAX_USER_SHARE, targets / max(stats.targets.sum(), 1)) * stats.users)
    drawn = np.random.default_rng(0).permutation(len(chunk.lengths))[: min(count, len(chunk.lengths) // 2)]
    users = chunk.users.take(np.sort(drawn))
    have_most_targets = 2 * (of_users(chunk, users) & chunk.target).sum() > stats.targets.sum()
    return users[:0] if have_most_targets else users
