"""The age term: how the demand for an item changes with its age.

Without it, an item's embedding has to stand for its first days and its later ones alike, and it is pushed down by all
the events from before it existed.
"""

import numpy as np
import tensorflow as tf

from afra.models.features.keys import State
from afra.models.features.training_data import TrainingData
from afra.models.layers.basic import lookup_table
from afra.models.learner import Task
from afra.models.transformer.terms.age_curve import CURVE_LENGTH, fit_age_curve, release_slots
from afra.models.transformer.terms.term import ScoreTerm, Take
from afra.schemas.config.models import TransformerSettings


class Age(ScoreTerm):
    """The curve is fitted once, at the first training. A later model keeps it, since its weights fit that curve."""

    reads_time = True

    def __init__(self, settings: TransformerSettings, task: Task, previous: State | None, compiled: bool) -> None:
        super().__init__(settings, task, previous, compiled)
        self._is_fitted = bool(previous)
        curve = previous["age/curve"] if previous else np.zeros(1)
        self._curve = lookup_table(np.pad(curve, (0, CURVE_LENGTH - len(curve)), "edge"), compiled)
        self._released = lookup_table(release_slots(task), compiled)

    @staticmethod
    def is_used(settings: TransformerSettings, task: Task) -> bool:
        return settings.age_curve and task.catalogue.timed

    def count(self, data: TrainingData, task: Task) -> None:
        self._released.assign(release_slots(task).astype(self._released.dtype.as_numpy_dtype))
        if not self._is_fitted:
            self._curve.assign(fit_age_curve(next(data.chunks()), task))
            self._is_fitted = True

    def state(self) -> State:
        return {"age/curve": self._curve.numpy()}

    def item_scores(self, take: Take, slots: tf.Tensor) -> tf.Tensor:
        places = slots + 1 - tf.cast(take(self._released), tf.int32)
        return tf.gather(self._curve, tf.minimum(tf.nn.relu(places), CURVE_LENGTH - 1))
