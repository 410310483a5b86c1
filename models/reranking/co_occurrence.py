"""The signal of co-occurrence: what has shared baskets with the cart's items."""

import scipy.sparse as sparse
import tensorflow as tf

from afra.models.features.keys import State
from afra.models.features.training_data import TrainingData
from afra.models.learner import Task
from afra.models.reranking.neighbour_signal import NeighbourSignal
from afra.models.reranking.signal import Pairs
from afra.models.retrieval.co_occurrence import count_co_occurrence
from afra.models.scorer import Queries
from afra.schemas.sequences import DAY

MAX_CART = 64
HALF_LIFE = 90 * DAY
SHRINKAGE, GAIN = 10.0, 30.0


class CoOccurrence(NeighbourSignal):
    def __init__(self, task: Task, previous: State | None) -> None:
        super().__init__(task, previous, "co_occurrence/", 48)

    def strengths(self, data: TrainingData, task: Task) -> sparse.spmatrix:
        """The chance that a basket with the row's item holds the column's too."""
        counts = count_co_occurrence(
            data.chunks(), task.catalogue.size, lambda times: 0.5 ** ((task.stats.last_time - times) / HALF_LIFE)
        )
        return sparse.diags(GAIN / (counts.diagonal() + SHRINKAGE)) @ counts

    def sources(self, queries: Queries) -> tf.Tensor:
        return queries.cart[:, -MAX_CART:]

    def features(self, queries: Queries, pairs: Pairs) -> tf.Tensor:
        """The sum and the largest of the cart's chances, and the cart's size."""
        strengths = tf.reshape(self.source_strengths(queries), tf.shape(pairs.of_entry))
        size = tf.gather(tf.math.count_nonzero(queries.cart, 1, dtype=tf.float32), pairs.request)
        return tf.math.log1p(tf.stack([pairs.sum(strengths), pairs.max(strengths), size], 1))
