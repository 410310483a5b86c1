"""The scores of the items that a history already holds."""

import tensorflow as tf

from afra.models.layers.basic import CodeEmbedding, Layer, Linear, counted, log_bucket, rms_norm
from afra.models.transformer.blocks import DistanceBias
from afra.models.transformer.events import GAP_BUCKETS, Events
from afra.models.transformer.settings import Settings

WIDTH = 16
VISIT_BUCKETS = 8
ELAPSED_GAIN = 5.0  # a lone weight has to move by whole units, which would take thousands of steps
# Whether a customer comes back hardly depends on how popular or new an item is. So of an item's usual score, a repeat
# keeps only this share of the product of query and item.
MATCH_SHARE = 0.4


class Pointer(Layer):
    """Scores coming back to each item of the history, from its latest event, the time since, and how many it has."""

    def __init__(self, settings: Settings, timed: bool) -> None:
        super().__init__()
        self.query = Linear(settings.width, WIDTH, bias=True)
        self.key = Linear(settings.width, WIDTH, gain=0.1, bias=True)
        self.visits = CodeEmbedding(counted(VISIT_BUCKETS), WIDTH)
        self.distance = DistanceBias(1, settings.length)
        self.elapsed = CodeEmbedding(counted(GAP_BUCKETS), 1) if timed else None

    def call(
        self, queries: tf.Tensor, keys: tf.Tensor, events: Events, distance: tf.Tensor, cut: slice
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The bonus [rows, queries, length] for the item of each column, and whether that column counts."""
        items, reach = events.item[:, :-1], events.reach[:, 1:]
        history = (distance >= 0) & (distance < reach[:, :, None])
        same = history & tf.equal(items[:, :, None], items[:, None, :])
        length = tf.shape(items)[1]
        next_visit = tf.reduce_min(tf.where(same & (distance > 0), tf.range(length)[:, None], length), 1)
        latest = history[:, cut] & (tf.range(length)[cut, None] < next_visit[:, None, :])
        visits = self.visits(log_bucket(2 * tf.reduce_sum(tf.cast(same, tf.int32), 2) - 1, VISIT_BUCKETS) + 1)
        shape = [tf.shape(items)[0], -1, WIDTH]
        query, key = tf.reshape(self.query(rms_norm(queries)), shape), tf.reshape(self.key(rms_norm(keys)), shape)
        bonus = tf.matmul(query, key + visits, transpose_b=True) + self.distance(distance[cut]) + 2.0
        if self.elapsed is not None:
            elapsed = log_bucket(events.time[:, 1:][:, cut, None] - events.time[:, None, :-1], GAP_BUCKETS) + 1
            bonus += ELAPSED_GAIN * tf.squeeze(self.elapsed(tf.where(events.timed[:, None, None], elapsed, 0)), -1)
        return bonus, latest
