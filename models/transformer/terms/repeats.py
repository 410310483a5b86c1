"""The repeat head: scores coming back to an item by pointing into the history, as in RepeatNet (Ren and others 2019).

So it can predict the repeat of an item that nobody has ever repeated, which an embedding cannot.
"""

from collections.abc import Callable

import tensorflow as tf

from afra.models.features.keys import State
from afra.models.layers.basic import CodeEmbedding, Linear, counted, log_bucket, rms_norm
from afra.models.learner import Task
from afra.models.transformer.encoder import Encoded
from afra.models.transformer.events import GAP_BUCKETS, EventRows, tail_of
from afra.models.transformer.positions import DistanceBias
from afra.models.transformer.terms.term import HistoryScores, ScoreTerm
from afra.schemas.config.models import TransformerSettings

WIDTH = 16
VISIT_BUCKETS = 8
START_BONUS = 2.0
ELAPSED_GAIN = 5.0  # a lone weight has to move by whole units, which would take thousands of steps
# Whether a customer comes back hardly depends on how popular or new an item is. So of an item's usual score, a repeat
# keeps only this share of the product of query and item.
PRODUCT_SHARE = 0.4


class RepeatHead(ScoreTerm):
    """An item is scored from its latest event: what that was, how long ago, and how many came before it."""

    def __init__(self, settings: TransformerSettings, task: Task, previous: State | None, compiled: bool) -> None:
        super().__init__(settings, task, previous, compiled)
        self._recommendable = len(task.catalogue.target)
        self.query = Linear(settings.width, WIDTH, bias=True)
        self.key = Linear(settings.width, WIDTH, gain=0.1, bias=True)
        self.visits = CodeEmbedding(counted(VISIT_BUCKETS), WIDTH)
        self.distance = DistanceBias(1, settings.length)
        is_timed = task.catalogue.timed and settings.time == "gaps"
        self.elapsed = CodeEmbedding(counted(GAP_BUCKETS), 1) if is_timed else None

    @staticmethod
    def is_used(settings: TransformerSettings, task: Task) -> bool:
        return settings.repeats

    def history_scores(
        self, encoded: Encoded, rows: EventRows, tail: int | None, products: Callable[[], tf.Tensor]
    ) -> HistoryScores:
        items, distance, cut = rows.item[:, :-1], rows.distance, tail_of(tail)
        count, length = tf.unstack(tf.shape(items))
        columns = tf.range(length)[:, None]
        # These two are [rows, c, k]: whether column k is in the history that ends with column c, and holds its item.
        in_history = (distance >= 0) & (distance < rows.history_length[:, 1:, None])
        same_item = in_history & tf.equal(items[:, :, None], items[:, None, :])
        visits_so_far = tf.reduce_sum(tf.cast(same_item, tf.int32), 2)
        next_visit = tf.reduce_min(tf.where(same_item & (distance > 0), columns, length), 1)
        # An item of another entity is never scored, as if it had been visited again at once.
        next_visit = tf.where((items > 0) & (items <= self._recommendable), next_visit, 0)
        is_latest = in_history[:, cut] & (columns[cut] < next_visit[:, None, :])

        queries = tf.reshape(self.query(rms_norm(encoded.places)), [count, -1, WIDTH])
        keys = tf.reshape(self.key(rms_norm(encoded.events)), [count, -1, WIDTH])
        keys += self.visits(log_bucket(2 * visits_so_far - 1, VISIT_BUCKETS) + 1)
        scores = tf.matmul(queries, keys, transpose_b=True) + (self.distance(distance[cut]) + START_BONUS)
        if self.elapsed is not None:
            elapsed = rows.time[:, 1:][:, cut, None] - rows.time[:, None, :-1]
            codes = tf.where(rows.timed[:, None, None], log_bucket(elapsed, GAP_BUCKETS) + 1, 0)
            scores += ELAPSED_GAIN * tf.squeeze(self.elapsed(codes), -1)
        return HistoryScores(scores + PRODUCT_SHARE * products(), is_latest)
