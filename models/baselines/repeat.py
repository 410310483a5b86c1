"""The customer's own items, by recency and frequency over their whole history, and then what is popular."""

import numpy as np
import tensorflow as tf

from afra.models.baselines.actions import RequestActions
from afra.models.baselines.mixture import Chunks, MixtureLearner, Term, fading, steps_back
from afra.models.features.keys import State, keys_of, remap_rows
from afra.models.learner import Runtime, Task
from afra.models.scorer import Queries, frozen
from afra.schemas.catalogue import Catalogue
from afra.schemas.sequences import DAY, Sequences

# An event's weight is a fitted sum of these curves: half-lives in seconds, and in events or baskets.
HALF_LIVES = {"minutes": 300, "hours": 3 * 3600, "week": 7 * DAY, "month": 30 * DAY, "season": 120 * DAY}
HALF_STEPS = {"last": 0.1, "last_few": 2, "last_dozens": 20, "ever": np.inf}
SHRINKAGE = 20  # events


class RepeatTerm(Term):
    names = tuple(f"repeat_{name}" for name in (*HALF_LIVES, *HALF_STEPS))

    def __init__(self, catalogue: Catalogue, action_lifts: np.ndarray) -> None:
        """`action_lifts` is [action codes, rows]: how strongly an action foretells each row's on the same item."""
        super().__init__()
        self._targets, self._baskets = len(catalogue.target), catalogue.baskets
        self._action_lifts = frozen(action_lifts)

    def __call__(self, queries: Queries, actions: RequestActions) -> tuple[tf.Tensor, tf.Tensor]:
        items = actions.positive_history(queries)[:, :-1]
        items *= tf.cast(items <= self._targets, tf.int32)
        by_action = tf.matmul(actions.asked(queries), self._action_lifts, transpose_b=True)
        lifts = tf.gather(by_action, queries.action[:, :-1], batch_dims=1) * tf.cast(items > 0, tf.float32)
        by_time = fading(-queries.time[:, :-1], HALF_LIVES.values())
        by_steps = fading(steps_back(queries, self._baskets), HALF_STEPS.values())
        return items, tf.concat([by_time, by_steps], 2) * lifts[..., None]


class RepeatLearner(MixtureLearner):
    def __init__(self, task: Task, previous: State | None, runtime: Runtime) -> None:
        super().__init__(task, previous, runtime)
        self._action_keys = keys_of("action", ["", *task.catalogue.actions.values])
        if previous:
            self._action_lifts = remap_rows(previous["action_lifts"], previous["action_keys"], self._action_keys, 1)

    def count(self, chunks: Chunks) -> None:
        chunk, catalogue = next(iter(chunks())), self.task.catalogue
        self._action_lifts = _action_lifts(
            chunk.where(chunk.entity == 0), catalogue, self.counts.action_codes(catalogue)
        )

    def terms(self) -> list[Term]:
        return [RepeatTerm(self.task.catalogue, self._action_lifts)]

    def state(self) -> State:
        return super().state() | {"action_lifts": self._action_lifts, "action_keys": self._action_keys}


def _action_lifts(chunk: Sequences, catalogue: Catalogue, codes: np.ndarray) -> np.ndarray:
    """[action codes, rows] how often an event with that action is followed by a row's event on the same item.

    It is relative to how common the row's events are, and 1 on average for the targets. So an item in the cart can
    count for more than one that was viewed, and one that was bought for less.
    """
    size = len(catalogue.actions.values) + 1
    if not len(codes):
        return np.ones((size, 1))
    _, pair = np.unique(chunk.user.astype(np.int64) * catalogue.size + chunk.item, return_inverse=True)
    events, columns = np.bincount(chunk.action, minlength=size), []
    for of_row in (chunk.target, *(chunk.action == code for code in codes)):
        latest = np.full(len(chunk), -1)
        np.maximum.at(latest, pair[of_row], chunk.basket_start[of_row])
        followed = np.bincount(chunk.action, latest[pair] > chunk.basket_start, size)
        mean_rate = (followed.sum() + 1) / (len(chunk) + 1)
        columns.append((followed + SHRINKAGE * mean_rate) / (events + SHRINKAGE) / (of_row.sum() + 1))
    lifts = np.column_stack(columns)
    return lifts / np.average(lifts[:, 0], weights=events + 1)
