"""A signal that names the strongest neighbours of some of a request's items."""

import scipy.sparse as sparse
import tensorflow as tf

from afra.models.features.keys import State
from afra.models.features.training_data import TrainingData
from afra.models.learner import Task
from afra.models.reranking.signal import Signal
from afra.models.retrieval.neighbours import Neighbours
from afra.models.scorer import Queries, frozen


class NeighbourSignal(Signal):
    def __init__(self, task: Task, previous: State | None, prefix: str, count: int) -> None:
        self._count = count
        self._neighbours = Neighbours(task.stats.keys, count, previous, prefix)
        self._freeze()

    def strengths(self, data: TrainingData, task: Task) -> sparse.spmatrix:
        """[item numbers, item numbers] how strongly the row's item points to the column's."""
        raise NotImplementedError

    def sources(self, queries: Queries) -> tf.Tensor:
        """[batch, sources] the item numbers whose neighbours are named."""
        raise NotImplementedError

    def count(self, data: TrainingData, task: Task) -> None:
        self._neighbours.replace(0, self.strengths(data, task))
        self._freeze()

    def state(self) -> State:
        return self._neighbours.state()

    def items(self, queries: Queries) -> tf.Tensor:
        sources = self.sources(queries)
        return tf.reshape(tf.gather(self._items, sources), [tf.shape(sources)[0], tf.shape(sources)[1] * self._count])

    def source_strengths(self, queries: Queries) -> tf.Tensor:
        """[batch, sources, neighbours]"""
        return tf.gather(self._strengths, self.sources(queries))

    def _freeze(self) -> None:
        self._items, self._strengths = frozen(self._neighbours.items, tf.int32), frozen(self._neighbours.strengths)
