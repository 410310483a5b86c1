"""Attention and feed-forward parts, in the two styles that the kinds use."""

import numpy as np
import tensorflow as tf

from afra.models.layers.basic import Layer, LayerNorm, Linear, dropout, last, rms_norm
from afra.models.transformer.settings import Settings

HIDDEN = -1e4  # added to a score, it takes the pair out of a softmax


class DistanceBias(Layer):
    """A learned score per head for each distance between two events. It starts as a decay, of another rate per head."""

    def __init__(self, heads: int, length: int, both_ways: bool = False) -> None:
        super().__init__()
        self._length, self._both_ways = length, both_ways
        distances = np.abs(np.arange(1 - length if both_ways else 0, length))
        decay = -np.linspace(1.5, 0.5, heads) * np.log1p(distances)[:, None]
        self.scores = self.add_weight("scores", (decay.size,), initializer=tf.constant_initializer(decay))
        self._shape = decay.shape  # the weight is flat, so that it does not decay

    def call(self, distance: tf.Tensor) -> tf.Tensor:
        """[queries, keys] to [heads, queries, keys]."""
        index = distance + self._length - 1 if self._both_ways else tf.maximum(distance, 0)
        return tf.transpose(tf.gather(tf.reshape(self.scores, self._shape), index), [2, 0, 1])


class Residual(Layer):
    """Gated blocks normalise a part's input. Standard ones, as in the original transformer, the sum."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._dropout = settings.dropout
        self.norm = LayerNorm(settings.width) if settings.block == "standard" else None

    def before(self, x: tf.Tensor) -> tf.Tensor:
        return rms_norm(x) if self.norm is None else x

    def after(self, x: tf.Tensor, change: tf.Tensor, training: bool) -> tf.Tensor:
        x += dropout(change, self._dropout) if training else change
        return x if self.norm is None else self.norm(x)


class Attention(Residual):
    def __init__(self, settings: Settings, half: bool) -> None:
        super().__init__(settings)
        self._heads, self._width = settings.heads, settings.width
        self.project = Linear(self._width, 3 * self._width, half)
        self.merge = Linear(self._width, self._width, half, gain=0.5)
        self.distance = None
        if settings.positions == "relative":
            self.distance = DistanceBias(self._heads, settings.length, settings.training == "masked")

    def call(self, x: tf.Tensor, mask: tf.Tensor, distance: tf.Tensor, tail: int | None, training: bool) -> tf.Tensor:
        """x: [rows * keys, width]; mask: [rows, 1, queries, keys]. The queries are the last `tail` of each row."""
        rows, keys, size = tf.shape(mask)[0], tf.shape(mask)[3], self._width // self._heads
        parts = tf.reshape(self.project(self.before(x)), [rows, keys, 3, self._heads, size])
        query, key, value = tf.unstack(tf.transpose(parts, [2, 0, 3, 1, 4]), 3)
        if tail:
            query, x = last(query, tail, 2), last_columns(x, rows, keys, tail)
        scores = tf.matmul(query * size**-0.5, key, transpose_b=True) + mask
        if self.distance is not None:
            scores += self.distance(distance)
        # Flat, because the graph optimiser loses track of the rank here and then warns at every load.
        shares = tf.reshape(tf.nn.softmax(tf.reshape(scores, [-1, keys])), [rows, self._heads, -1, keys])
        mixed = tf.transpose(tf.matmul(shares, value), [0, 2, 1, 3])
        return self.after(x, self.merge(tf.reshape(mixed, [-1, self._width])), training)


class FeedForward(Residual):
    def __init__(self, settings: Settings, half: bool) -> None:
        super().__init__(settings)
        width, hidden = settings.width, settings.hidden * settings.width
        self.expand = Linear(width, hidden, half, bias=True)
        self.gate = Linear(width, hidden, half) if settings.block == "gated" else None
        self.reduce = Linear(hidden, width, half, gain=0.5)

    def call(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        normal = self.before(x)
        hidden = tf.nn.relu(self.expand(normal))
        return self.after(x, self.reduce(hidden if self.gate is None else hidden * self.gate(normal)), training)


def last_columns(x: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor, tail: int) -> tf.Tensor:
    width = x.shape[-1]
    return tf.reshape(last(tf.reshape(x, [rows, columns, width]), tail, 1), [-1, width])
