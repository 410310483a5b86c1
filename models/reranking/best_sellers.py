"""The signal of the latest best sellers, so that the re-ranker can weigh them against a customer's own items."""

import numpy as np
import tensorflow as tf

from afra.models.features.keys import State, remap_rows
from afra.models.features.training_data import TrainingData
from afra.models.learner import Task
from afra.models.reranking.signal import Pairs, Signal
from afra.models.scorer import Queries, frozen
from afra.schemas.sequences import DAY

NAMED = 100
HALF_LIFE = 15 * DAY


class BestSellers(Signal):
    def __init__(self, task: Task, previous: State | None) -> None:
        counts = np.zeros(task.catalogue.size, np.float32)
        if previous:
            counts = remap_rows(previous["best_sellers/counts"], previous["usage/keys"], task.stats.keys)
        self._set(counts)

    def count(self, data: TrainingData, task: Task) -> None:
        counts = np.zeros(task.catalogue.size, np.float32)
        for chunk in data.chunks():
            faded = 0.5 ** ((task.stats.last_time - chunk.time[chunk.target]) / HALF_LIFE)
            counts += np.bincount(chunk.item[chunk.target], faded, len(counts))
        self._set(counts)

    def state(self) -> State:
        return {"best_sellers/counts": self._counts}

    def items(self, queries: Queries) -> tf.Tensor:
        return tf.tile(self._best[None], [tf.size(queries.now), 1])

    def features(self, queries: Queries, pairs: Pairs) -> tf.Tensor:
        """The log of each item's count of targets, fading with time."""
        return tf.gather(self._log_counts, pairs.item)[:, None]

    def _set(self, counts: np.ndarray) -> None:
        self._counts, self._log_counts = counts, frozen(np.log1p(counts))
        best = np.argsort(-counts, kind="stable")[:NAMED]
        self._best = best[counts[best] > 0].astype(np.int32)
