"""The two ways in which the encoder knows where an event stands."""

import numpy as np
import tensorflow as tf

from afra.models.layers.basic import Layer, counted, log_bucket
from afra.models.transformer.inputs import EventInput, Reading
from afra.schemas.config.models import TransformerSettings

COUNT_BUCKETS = 12


class DistanceBias(Layer):
    """A learned attention score for each head and distance, as in T5 (Raffel and others 2020).

    It starts as a decay, of another rate for each head.
    """

    def __init__(self, heads: int, length: int, both_ways: bool = False, decay: float = 1.5) -> None:
        super().__init__()
        self._length, self._both_ways = length, both_ways
        distances = np.abs(np.arange(1 - length if both_ways else 0, length))
        start = -np.linspace(decay, 0.5, heads) * np.log1p(distances)[:, None]
        self.scores = self.add_weight("scores", (start.size,), initializer=tf.constant_initializer(start))
        self._heads = heads  # the weight is flat, [distances * heads], so that it does not decay

    def call(self, distance: tf.Tensor) -> tf.Tensor:
        """[queries, keys] to [heads, queries, keys]."""
        index = distance + self._length - 1 if self._both_ways else tf.maximum(distance, 0)
        heads = np.arange(self._heads, dtype=np.int32)[:, None, None]
        return tf.gather(1.0 * self.scores, index * self._heads + heads)  # the product makes the gradient dense


class PositionScheme(EventInput):
    def attention_bias(self) -> DistanceBias | None:
        """A new one, for one attention layer."""
        return None


class AbsolutePositions(PositionScheme):
    """A learned embedding for each place in the history, as in SASRec (Kang and McAuley 2018)."""

    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__(counted(settings.length), settings.width)

    def codes(self, reading: Reading) -> tf.Tensor:
        history_length = reading.rows.history_length[:, 1:]
        return tf.minimum(history_length, tf.range(tf.shape(history_length)[1])) + 1


class RelativePositions(PositionScheme):
    """Attention knows distances, and each event roughly how many its user had before."""

    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__(counted(COUNT_BUCKETS), settings.width)
        self._settings = settings

    def codes(self, reading: Reading) -> tf.Tensor:
        return log_bucket(reading.rows.position[:, 1:], COUNT_BUCKETS) + 1

    def attention_bias(self) -> DistanceBias:
        return DistanceBias(self._settings.heads, self._settings.length, self._settings.training == "masked")


POSITION_SCHEMES = {"absolute": AbsolutePositions, "relative": RelativePositions}
