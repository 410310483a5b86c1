"""Events of the log as the requests that would have asked for them, to fit a model through its scorer."""

import numpy as np
import tensorflow as tf

from afra.models.scorer import MAX_AGE, Queries
from afra.schemas.catalogue import Catalogue
from afra.schemas.sequences import Sequences


def queries_for(
    chunk: Sequences,
    events: np.ndarray,
    window: int,
    catalogue: Catalogue,
    cart: np.ndarray | None = None,
    with_history: np.ndarray | bool = True,
) -> Queries:
    """A query per event, with its time and context, and the latest `window` of the user's events before its basket.

    `cart` is [events, any] item numbers, as `Queries` holds them.
    """
    ends = chunk.basket_start[events]
    lengths = chunk.position[ends] * with_history
    steps_back = np.arange(min(lengths.max() + 1, window), -1, -1)
    is_real = (steps_back > 0) & (steps_back <= lengths[:, None])
    history = np.where(is_real, ends[:, None] - steps_back, 0)
    now = chunk.time[events]
    item, action = np.where(is_real, chunk.item[history], 0), np.where(is_real, chunk.action[history], 0)
    time = np.where(is_real, np.clip(chunk.time[history] - now[:, None], -MAX_AGE, 0), 0)
    if catalogue.baskets and catalogue.timed:  # in the graph's order, with the padding first
        order = np.lexsort((action[:, :-1], item[:, :-1], time[:, :-1], is_real[:, :-1]))
        for column in (item, action):
            column[:, :-1] = np.take_along_axis(column[:, :-1], order, 1)
    return Queries(
        item=tf.constant(item, tf.int32),
        action=tf.constant(action, tf.int32),
        time=tf.constant(time, tf.int32),
        timed=tf.constant(catalogue.timed & (lengths > 0)),
        events=tf.constant(lengths, tf.int32),
        context=tf.constant(chunk.context[events], tf.int32),
        now=tf.constant(now, tf.int64),
        cart=tf.zeros([len(events), 0], tf.int32) if cart is None else tf.constant(cart, tf.int32),
        target_action=tf.zeros([len(events), len(catalogue.actions.values) + 1]),
    )
