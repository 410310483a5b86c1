"""The popularity prior: scores start from each item's count, so the embeddings have only the rest to learn."""

import numpy as np
import tensorflow as tf

from afra.models.features.keys import State
from afra.models.features.training_data import TrainingData
from afra.models.layers.basic import lookup_table
from afra.models.learner import Task
from afra.models.transformer.terms.term import ScoreTerm, Take
from afra.schemas.config.models import TransformerSettings

POWER = 0.5
UNTRAINED = -10.0


def log_popularity(targets: np.ndarray) -> np.ndarray:
    return POWER * np.log(targets + 2)


class Popularity(ScoreTerm):
    """The prior is centred once, at the first training. New items would move its mean, and with it the odds between
    the history's items, which are scored without it, and the rest."""

    def __init__(self, settings: TransformerSettings, task: Task, previous: State | None, compiled: bool) -> None:
        super().__init__(settings, task, previous, compiled)
        self._as_prior = settings.prior
        targets = task.of_targets(task.stats.targets)
        self._centre = float(previous["popularity/centre"] if previous else log_popularity(targets).mean())
        self._scores = lookup_table(self._from_counts(task), compiled)

    def count(self, data: TrainingData, task: Task) -> None:
        self._scores.assign(self._from_counts(task))

    def state(self) -> State:
        return {"popularity/centre": np.array(self._centre)}

    def item_scores(self, take: Take, slots: tf.Tensor) -> tf.Tensor:
        return take(self._scores)

    def _from_counts(self, task: Task) -> np.ndarray:
        targets = task.of_targets(task.stats.targets)
        if self._as_prior:
            return (log_popularity(targets) - self._centre).astype(np.float32)
        # Even without the prior, an embedding that was never trained must not outscore those that were.
        return np.where(targets > 0, 0, UNTRAINED).astype(np.float32)
