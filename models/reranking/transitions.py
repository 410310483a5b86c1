"""The signal of transitions: what has followed, or gone before, the history's latest items.

With a handful of events per item, embeddings blur the one pair that two customers both browsed. A count keeps it.
"""

import numpy as np
import scipy.sparse as sparse
import tensorflow as tf

from afra.models.features.keys import State
from afra.models.features.training_data import TrainingData
from afra.models.learner import Task
from afra.models.reranking.neighbour_signal import NeighbourSignal
from afra.models.reranking.signal import Pairs
from afra.models.retrieval.transitions import count_transitions
from afra.models.scorer import Queries

RECENT, RECENT_DECAY = 8, 0.7  # the history's events that count, and the weight of each step back
BACKWARDS = 0.5  # the weight of a pair in reverse
SHRINKAGE, GAIN = 3.0, 30.0


class Transitions(NeighbourSignal):
    window = RECENT

    def __init__(self, task: Task, previous: State | None) -> None:
        super().__init__(task, previous, "transitions/", 48)

    def strengths(self, data: TrainingData, task: Task) -> sparse.spmatrix:
        """The counts over the roots of both items' numbers of events, which makes them cosines."""
        scale = sparse.diags((task.stats.events + SHRINKAGE) ** -0.5)
        return GAIN * scale @ count_transitions(data.chunks(), task.catalogue.size, BACKWARDS) @ scale

    def sources(self, queries: Queries) -> tf.Tensor:
        return queries.item[:, -(RECENT + 1) : -1]

    def features(self, queries: Queries, pairs: Pairs) -> tf.Tensor:
        """The sum of the strengths: fading with each step back, from the last event alone, and from all alike."""
        steps_back = np.arange(RECENT)[::-1]
        weights = np.column_stack([RECENT_DECAY**steps_back, steps_back == 0, np.ones(RECENT)]).astype(np.float32)
        strengths = self.source_strengths(queries)
        weighted = strengths[..., None] * tf.constant(weights)[RECENT - tf.shape(strengths)[1] :, None]
        return tf.math.log1p(pairs.sum(tf.reshape(weighted, [tf.shape(strengths)[0], -1, weights.shape[1]])))
