"""The simple model within the transformer: a weighted mean of the history's item embeddings.

In short sessions over a large catalogue that is most of what can be learned, and it takes a few hundred steps.
"""

import tensorflow as tf

from afra.models.layers.basic import MASK_VALUE, Layer, Linear, dropout, rms_norm, unit_length
from afra.models.transformer.events import EventRows, tail_of
from afra.models.transformer.positions import DistanceBias
from afra.schemas.config.models import TransformerSettings

WIDTH = 16
MAX_DROPOUT = 0.1
CART_GAIN = 5.0  # a lone weight has to move by whole units


class HistoryPooling(Layer):
    """An event weighs by its distance at first. Training adds a narrow attention to that, and a bonus for the cart.

    A gate turns the mean down where it misleads: what completes a cart is seldom like what is in it.
    """

    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__()
        self._dropout = min(settings.dropout, MAX_DROPOUT)
        self.distance = DistanceBias(1, settings.length, decay=1.0)
        self.query = Linear(settings.width, WIDTH, gain=WIDTH**-0.5)
        self.key = Linear(settings.width, WIDTH, gain=0.1)
        self.cart = self.add_weight("cart", (), initializer="zeros") if settings.baskets else None
        self.gate = Linear(settings.width, 1, gain=0.0)

    def call(
        self, items: tf.Tensor, events: tf.Tensor, places: tf.Tensor, rows: EventRows, tail: int | None, training: bool
    ) -> tf.Tensor:
        """[rows * tail, width] of about unit length; zeros without a history. The arguments are those of `Encoded`."""
        cut, width, count = tail_of(tail), items.shape[-1], tf.shape(rows.item)[0]
        distance = rows.distance[cut]
        in_history = (distance >= 0) & (distance < rows.history_length[:, 1:][:, cut, None])
        places = rms_norm(places)
        queries = tf.reshape(self.query(places), [count, -1, WIDTH])
        keys = tf.reshape(self.key(rms_norm(events)), [count, -1, WIDTH])
        scores = tf.matmul(queries, keys, transpose_b=True) + self.distance(distance)
        if self.cart is not None:
            basket = tf.cumsum(tf.cast(~rows.same_basket, tf.int32), 1)
            in_cart = tf.equal(basket[:, 1:][:, cut, None], basket[:, None, :-1])
            scores += CART_GAIN * self.cart * tf.cast(in_cart, tf.float32)
        scores = tf.where(in_history, scores, MASK_VALUE)
        # Flat for the graph optimiser, as in attention.
        shares = tf.reshape(tf.nn.softmax(tf.reshape(scores, [-1, tf.shape(scores)[2]])), tf.shape(scores))
        items = dropout(items, self._dropout) if training else items
        means = (shares * tf.cast(in_history, tf.float32)) @ tf.reshape(items, [count, -1, width])
        return unit_length(tf.reshape(means, [-1, width])) * (2 * tf.sigmoid(self.gate(places)))
