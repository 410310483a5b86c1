"""Item-based collaborative filtering (Sarwar et al., 2001), the AFRA paper's IB-CF-kNN.

An item's score is the sum of its cosines to the history's items, as vectors over users.
"""

import numpy as np
import scipy.sparse as sparse
import tensorflow as tf

from afra.models.baselines.actions import RequestActions, positive_events
from afra.models.baselines.popularity import PopularityLearner, PopularityScorer
from afra.models.baselines.relatedness import user_items
from afra.models.features.keys import State
from afra.models.features.training_data import TrainingData
from afra.models.learner import Runtime, Task
from afra.models.retrieval.neighbours import Neighbours
from afra.models.scorer import CandidateSet, Queries, Scorer, frozen
from afra.schemas.model_card import Training

NEIGHBOURS = 100
WINDOW = 100
MAX_USER_EVENTS = 1_000  # a user adds pairs in the square of their items
BLOCK = 2_048
FALLBACK_WEIGHT = 1e-4


class ItemKnnScorer(PopularityScorer):
    window = WINDOW

    def __init__(
        self, shares: np.ndarray, actions: RequestActions, vectors: np.ndarray, neighbours: Neighbours
    ) -> None:
        super().__init__(shares, actions, vectors)
        self.neighbours, self.cosines = frozen(neighbours.items, tf.int32), frozen(neighbours.strengths)

    def lifted(self, encoded: Queries) -> tf.Tensor:
        return self._of_history(self.neighbours, encoded)

    def _of_history(self, table: tf.Tensor, encoded: Queries) -> tf.Tensor:
        """[batch, events * NEIGHBOURS] the table's rows for the history's recommendable items."""
        items = tf.where(encoded.item < table.shape[0], self.actions.positive_history(encoded), 0)
        return tf.reshape(tf.gather(table, items), [tf.size(encoded.events), tf.shape(items)[1] * NEIGHBOURS])

    def score(self, encoded: Queries, columns: CandidateSet) -> tf.Tensor:
        fallback = FALLBACK_WEIGHT * self.popularity(encoded, columns)
        return tf.math.log(columns.add_per_row(fallback, self.lifted(encoded), self._of_history(self.cosines, encoded)))


class ItemKnnLearner(PopularityLearner):
    """As in the paper, it reads the recommended entity's events alone."""

    def __init__(self, task: Task, previous: State | None, runtime: Runtime) -> None:
        super().__init__(task, previous, runtime)
        self._neighbours = Neighbours(task.stats.keys[: len(task.catalogue.target) + 1], NEIGHBOURS, previous)

    def fit(self, log: TrainingData) -> Training:
        chunks = (positive_events(chunk.where(chunk.entity == 0), self.task.catalogue) for chunk in log.chunks())
        latest = (chunk.where(chunk.lengths[chunk.user] - chunk.position <= MAX_USER_EVENTS) for chunk in chunks)
        users = sparse.vstack([user_items(chunk, len(self._neighbours.items)) for chunk in latest], format="csr")
        users = users @ sparse.diags(np.maximum(users.getnnz(axis=0), 1) ** -0.5, dtype=np.float32)
        items = users.T.tocsr()
        for start in range(0, items.shape[0], BLOCK):
            self._neighbours.replace(start, items[start : start + BLOCK] @ users)
        return super().fit(log)

    def state(self) -> State:
        return super().state() | self._neighbours.state()

    def scorer(self) -> Scorer:
        return ItemKnnScorer(self.shares(), self.actions(), self.related.vectors(), self._neighbours)
