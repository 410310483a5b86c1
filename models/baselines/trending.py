"""What others choose right now, and what they choose after the customer's last item. It learns no weights."""

import numpy as np
import tensorflow as tf

from afra.models.baselines.popularity import PopularityLearner
from afra.models.features.keys import State
from afra.models.features.training_data import TrainingData
from afra.models.learner import Runtime, Task
from afra.models.live.head import LiveInputs, Rescorer
from afra.models.live.timeline import VISIT_GAP
from afra.models.scorer import Scorer
from afra.schemas.live import UNIT
from afra.schemas.model_card import Training
from afra.schemas.sequences import Sequences

SHRINKAGE = 10  # events
POPULARITY_SHARE = 0.01


class TrendingRule(Rescorer):
    def __init__(self, repeat_rate: float) -> None:
        super().__init__()
        self._repeat_rate = repeat_rate

    def __call__(self, inputs: LiveInputs) -> tf.Tensor:
        def share(name: str, unit: int = 1) -> tf.Tensor:
            return tf.nn.relu(inputs.column(name)) / (tf.nn.relu(inputs.total(name)) + SHRINKAGE * unit)

        seen = inputs.column("own_events") > 0
        trend = (share("last_16") + share("last_256") + share("last_1024")) / 3
        trend *= tf.where(seen, min(3 * self._repeat_rate, 1.0), 1.0)
        is_last = tf.cast(tf.equal(inputs.column("own_items_since"), 0), tf.float32)
        next_up = tf.where(seen, self._repeat_rate * is_last, share("follows_last_recent", UNIT // 4))
        next_up *= tf.cast(inputs.total("own_seconds") < VISIT_GAP, tf.float32)
        # Popularity breaks ties, and is all that the other items have.
        return tf.math.log((trend + next_up) / POPULARITY_SHARE + tf.exp(inputs.log_probability))


class TrendingLearner(PopularityLearner):
    """Without live fields it is the popularity baseline."""

    def __init__(self, task: Task, previous: State | None, runtime: Runtime) -> None:
        super().__init__(task, previous, runtime)
        self._repeat_rate = float(previous["repeat_rate"]) if previous else 0.0

    def fit(self, log: TrainingData) -> Training:
        self._repeat_rate = _repeat_rate(next(log.chunks()))
        return super().fit(log)

    def state(self) -> State:
        return super().state() | {"repeat_rate": np.array(self._repeat_rate)}

    def settings(self) -> dict[str, bool]:
        return {"live": self.task.catalogue.timed}

    def scorer(self) -> Scorer:
        scorer = super().scorer()
        scorer.live = TrendingRule(self._repeat_rate) if self.task.catalogue.timed else None
        return scorer


def _repeat_rate(chunk: Sequences) -> float:
    """The share of events on an item that the user has had before."""
    pairs = np.unique(chunk.user.astype(np.int64) << 32 | chunk.item)
    return 1 - len(pairs) / max(len(chunk), 1)
