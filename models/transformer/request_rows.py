"""Requests as the rows that the encoder was trained on."""

import tensorflow as tf

from afra.models.scorer import Queries
from afra.models.transformer.events import WEEK, EventRows


def rows_of_requests(queries: Queries, length: int, cart_action: int) -> EventRows:
    """A row of at most `length` events for each request. Its cart is its last events, with the action `cart_action`."""
    item, action, time = (column[:, -(length + 1) :] for column in (queries.item, queries.action, queries.time))
    cart_size = tf.math.count_nonzero(queries.cart, 1, dtype=tf.int32)
    item, action, time = tf.cond(
        tf.size(queries.cart) > 0,
        lambda: _with_cart(item, action, time, queries.cart, cart_size, cart_action, length),
        lambda: (item, action, time),
    )
    steps_back = tf.range(tf.shape(item)[1] - 1, -1, -1)
    position = tf.nn.relu((queries.events + cart_size)[:, None] - steps_back)
    same_time = queries.timed[:, None] & tf.equal(time, tf.roll(time, 1, 1)) & (position > 0)
    return EventRows(
        item=item,
        action=action,
        time=time,
        history_length=position,
        position=position,
        same_basket=tf.where(steps_back > cart_size[:, None], same_time, steps_back < cart_size[:, None]),
        timed=queries.timed | tf.equal(queries.events, 0),  # a cart's time is known: it is now
        week_second=tf.cast(queries.now % WEEK, tf.int32),
        context=queries.context,
    )


def _with_cart(
    item: tf.Tensor, action: tf.Tensor, time: tf.Tensor, cart: tf.Tensor, size: tf.Tensor, cart_action: int, length: int
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Moves each history left by its cart's size, and puts the cart between it and the column to predict."""
    history_end, cart_end = tf.shape(item)[1] - 1, tf.shape(item)[1] + tf.shape(cart)[1]
    steps_back = tf.range(tf.minimum(history_end + tf.reduce_max(size), length), -1, -1)
    in_cart = (steps_back > 0) & (steps_back <= size[:, None])
    in_history = history_end - (steps_back - size[:, None])
    # The column to predict holds zeros, so it also serves as padding.
    source = tf.where((steps_back > size[:, None]) & (in_history >= 0), in_history, history_end)
    source = tf.where(in_cart, cart_end - steps_back, source)

    def joined(history: tf.Tensor, of_cart: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.concat([history, of_cart], 1), source, batch_dims=1)

    return joined(item, cart), joined(action, tf.fill(tf.shape(cart), cart_action)), joined(time, tf.zeros_like(cart))
