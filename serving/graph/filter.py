"""`filter`: keeps the items that meet any `=` condition within a column, and all other conditions.

It is worked out before any item is scored, since in a large catalogue it decides which are.
"""

import tensorflow as tf

from afra.serving.graph.conditions import Conditions, per_request
from afra.serving.graph.control_flow import rarely
from afra.serving.graph.requests import Requests


def passing_filter(conditions: Conditions, requests: Requests) -> tf.Tensor:
    """[batch, rows] whether each item passes. It is empty if no request of the batch has a filter."""

    def evaluate() -> tf.Tensor:
        parsed = conditions.parse("filter", requests)

        def narrow(passing: tf.Tensor, matches: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
            asks = per_request(tf.ones_like(parsed.request), parsed, chosen, requests) > 0
            return passing & tf.cond(tf.reduce_all(asks), lambda: matches, lambda: matches | ~asks[:, None])

        everything = tf.ones([requests.size, requests.items.count + requests.new_items], tf.bool)
        return conditions.fold(parsed, tf.unique(parsed.group).idx, requests, narrow, everything)

    return rarely(requests.fields.given("filter"), evaluate, no_filter())


def no_filter() -> tf.Tensor:
    return tf.zeros([0, 0], tf.bool)
