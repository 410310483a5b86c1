"""What a signal of the re-ranker implements: it names some items for a request, and describes them by numbers."""

from typing import NamedTuple

import tensorflow as tf

from afra.models.features.keys import State
from afra.models.features.training_data import TrainingData
from afra.models.learner import Task
from afra.models.scorer import Queries


class Pairs(NamedTuple):
    """The distinct pairs of a request and an item that any signal has named, as one signal sees them."""

    request: tf.Tensor  # [pairs]
    item: tf.Tensor  # [pairs] item numbers
    of_entry: tf.Tensor  # [batch, entries] the pair of each item that this signal has named

    def sum(self, values: tf.Tensor) -> tf.Tensor:
        """[pairs, ...] from [batch, entries, ...]; 0 for a pair without an entry."""
        return tf.math.unsorted_segment_sum(values, self.of_entry, tf.size(self.item))

    def max(self, values: tf.Tensor) -> tf.Tensor:
        """The same for the largest of values that are not negative."""
        return tf.nn.relu(tf.math.unsorted_segment_max(values, self.of_entry, tf.size(self.item)))


class Signal:
    window = 0  # how many of the latest events it reads

    def __init__(self, task: Task, previous: State | None) -> None:
        """`previous` holds what `state` gave for an earlier model, whose catalogue may have differed."""

    def count(self, data: TrainingData, task: Task) -> None:
        """Fills its tables from these events, whose statistics `task` holds."""

    def state(self) -> State:
        return {}

    def items(self, queries: Queries) -> tf.Tensor:
        """[batch, entries] item numbers, with any repeats and zeros."""
        raise NotImplementedError

    def features(self, queries: Queries, pairs: Pairs) -> tf.Tensor:
        """[pairs, features]"""
        raise NotImplementedError
