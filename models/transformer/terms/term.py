"""What a score term implements. Training and serving call the same methods."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from afra.models.features.keys import State
from afra.models.features.training_data import TrainingData
from afra.models.layers.basic import Layer
from afra.models.learner import Task
from afra.models.transformer.encoder import Encoded
from afra.models.transformer.events import EventRows
from afra.schemas.config.models import TransformerSettings
from afra.schemas.sequences import DAY

SLOT = DAY // 4  # the unit in which a term is told the time

Take = Callable[[tf.Tensor], tf.Tensor]  # from a table with a value per recommendable item, those of the items scored


class HistoryScores(NamedTuple):
    """Each is [rows, tail, length]: for each place of a prediction, the item in each of the row's columns."""

    scores: tf.Tensor
    applies: tf.Tensor  # whether that score replaces the item's usual one; true for one column per item at most


class ScoreTerm(Layer):
    """A term has `item_scores`, which are counted and get no gradient, or `history_scores`, which are learned."""

    reads_time = False  # whether `item_scores` depend on `slots`

    def __init__(self, settings: TransformerSettings, task: Task, previous: State | None, compiled: bool) -> None:
        """`previous` holds what `state` gave for an earlier model."""
        super().__init__()

    @staticmethod
    def is_used(settings: TransformerSettings, task: Task) -> bool:
        return True

    def count(self, data: TrainingData, task: Task) -> None:
        """Fills its tables from these events, whose statistics `task` holds."""

    def state(self) -> State:
        """What it has counted and cannot work out again from the statistics. Weights are stored without this."""
        return {}

    def item_scores(self, take: Take, slots: tf.Tensor) -> tf.Tensor | None:
        """What is added to each item's score, in the shape that `take` gives, broadcast with `slots` [times, 1]."""
        return None

    def history_scores(
        self, encoded: Encoded, rows: EventRows, tail: int | None, products: Callable[[], tf.Tensor]
    ) -> HistoryScores | None:
        """`products` gives those of the queries and the history's items, [rows, tail, length]."""
        return None
