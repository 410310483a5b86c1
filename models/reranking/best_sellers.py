"""The signal of the latest best sellers: what each item has sold lately, as it was known at the time of a request."""

import numpy as np
import tensorflow as tf

from afra.models.features.keys import State, remap_rows
from afra.models.features.training_data import TrainingData
from afra.models.learner import Task
from afra.models.reranking.signal import Pairs, Signal
from afra.models.scorer import Queries, frozen
from afra.schemas.sequences import DAY

NAMED = 100
HALF_LIVES = np.array([5, 30], np.float32) * DAY
MAX_SNAPSHOTS, MAX_CELLS = 64, 2**23  # the latter counts snapshots times items


class BestSellers(Signal):
    """The counts are kept as snapshots through the log, and a request reads the latest one before its time.

    So a validation case knows as little of its own week as a request will. A stored model keeps the last snapshot.
    """

    def __init__(self, task: Task, previous: State | None) -> None:
        self._last_time, self._interval = task.stats.last_time, DAY
        counts = np.zeros((task.catalogue.size, len(HALF_LIVES)), np.float32)
        if previous:
            counts = remap_rows(previous["best_sellers/counts"], previous["usage/keys"], task.stats.keys)
        self._set(counts[None])

    def count(self, data: TrainingData, task: Task) -> None:
        size, self._last_time = task.catalogue.size, task.stats.last_time
        days = (self._last_time - min(task.stats.first_time.min(), self._last_time)) // DAY + 1
        snapshots = int(np.clip(MAX_CELLS // size, 1, min(MAX_SNAPSHOTS, days + 1)))
        self._interval = int(np.ceil(days / max(snapshots - 1, 1))) * DAY
        counts = np.zeros((snapshots, size, len(HALF_LIVES)), np.float32)  # the latest first
        for chunk in data.chunks():
            seconds_back = self._last_time - chunk.time[chunk.target]
            snapshot = np.minimum(seconds_back // self._interval, snapshots - 1)
            faded = 0.5 ** ((seconds_back - snapshot * self._interval)[:, None] / HALF_LIVES)
            np.add.at(counts, (snapshot, chunk.item[chunk.target]), faded.astype(np.float32))
        for snapshot in reversed(range(snapshots - 1)):
            counts[snapshot] += counts[snapshot + 1] * 0.5 ** (self._interval / HALF_LIVES)
        self._set(counts)

    def state(self) -> State:
        return {"best_sellers/counts": self._latest}

    def items(self, queries: Queries) -> tf.Tensor:
        return tf.gather(self._best, self._snapshot(queries))

    def features(self, queries: Queries, pairs: Pairs) -> tf.Tensor:
        """The logs of each item's fading counts, as multiples of the mean item's."""
        snapshot = tf.gather(self._snapshot(queries), pairs.request)
        return tf.gather(self._log_counts, snapshot * len(self._latest) + pairs.item)

    def _snapshot(self, queries: Queries) -> tf.Tensor:
        intervals_back = tf.nn.relu((self._last_time - queries.now) // self._interval + 1)
        return tf.cast(tf.minimum(intervals_back, self._best.shape[0] - 1), tf.int32)

    def _set(self, counts: np.ndarray) -> None:
        """`counts` is [snapshots, item numbers, half-lives]."""
        self._latest = counts[0]
        usual = counts.sum(1, keepdims=True) / max(np.count_nonzero(counts[0, :, -1]), 1)
        self._log_counts = frozen(np.log(counts / np.maximum(usual, 1e-6) + 0.1).reshape(-1, len(HALF_LIVES)))
        best = np.argsort(-counts[:, :, 0], axis=1, kind="stable")[:, :NAMED]
        self._best = frozen(np.where(np.take_along_axis(counts[:, :, 0], best, 1) > 0, best, 0), tf.int32)
