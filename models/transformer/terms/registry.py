"""The score terms by name, and their sum."""

from collections.abc import Callable

import tensorflow as tf

from afra.models.features.keys import State
from afra.models.layers.basic import Layer
from afra.models.learner import Task
from afra.models.transformer.encoder import Encoded
from afra.models.transformer.events import EventRows
from afra.models.transformer.terms.age import Age
from afra.models.transformer.terms.popularity import Popularity
from afra.models.transformer.terms.repeats import RepeatHead
from afra.models.transformer.terms.term import HistoryScores, ScoreTerm, Take
from afra.schemas.config.models import TransformerSettings

TERMS: dict[str, type[ScoreTerm]] = {"popularity": Popularity, "age": Age, "repeats": RepeatHead}


class ScoreTerms(Layer):
    """The terms that one model uses."""

    def __init__(self, settings: TransformerSettings, task: Task, previous: State | None, compiled: bool) -> None:
        super().__init__()
        self.used = {
            name: term(settings, task, previous, compiled)
            for name, term in TERMS.items()
            if term.is_used(settings, task)
        }
        self.reads_time = any(term.reads_time for term in self.used.values())

    def item_scores(self, take: Take, slots: tf.Tensor) -> tf.Tensor:
        first, *others = [
            scores for term in self.used.values() if (scores := term.item_scores(take, slots)) is not None
        ]
        return sum(others, first)

    def history_scores(
        self, encoded: Encoded, rows: EventRows, tail: int | None, products: Callable[[], tf.Tensor]
    ) -> HistoryScores | None:
        """Those of the first term that has any."""
        found = (term.history_scores(encoded, rows, tail, products) for term in self.used.values())
        return next((scores for scores in found if scores is not None), None)
