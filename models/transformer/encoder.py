"""From rows of events to one vector per prediction. Training, validation and serving all call this."""

from typing import NamedTuple

import tensorflow as tf

from afra.models.features.keys import keys_of
from afra.models.layers.basic import (
    CodeEmbedding,
    ContextEmbedding,
    Layer,
    counted,
    dropout,
    log_bucket,
    normal,
    rms_norm,
)
from afra.models.transformer.blocks import HIDDEN, Attention, FeedForward, last_columns
from afra.models.transformer.events import GAP_BUCKETS, Events
from afra.models.transformer.pointer import Pointer
from afra.models.transformer.settings import Settings
from afra.schemas.catalogue import Catalogue
from afra.schemas.sequences import DAY

COUNT_BUCKETS, AGE_BUCKETS, RECENCY_DAYS = 12, 12, 128


class Encoded(NamedTuple):
    query: tf.Tensor  # [predictions, width]
    bonus: tf.Tensor | None  # [predictions, length] for the item in each of the row's columns but the last
    latest: tf.Tensor | None  # the same shape: whether that column is the history's latest event on its item


class Encoder(Layer):
    def __init__(self, settings: Settings, catalogue: Catalogue, half: bool) -> None:
        super().__init__()
        self._settings, self._timed, width = settings, catalogue.timed, settings.width

        def codes(count: int, wanted: bool) -> CodeEmbedding | None:
            return CodeEmbedding(counted(count), width) if wanted else None

        self.start = self.add_weight("start", (width,), initializer=normal(0.5))
        actions = keys_of("action", catalogue.actions.values)
        self.action = CodeEmbedding(actions, width) if settings.action_embedding and len(actions) else None
        self.place = codes(settings.length, settings.positions == "absolute")
        self.count = codes(COUNT_BUCKETS, settings.positions == "relative")
        self.gap = codes(GAP_BUCKETS, self._timed and settings.time != "none")
        self.recency = codes(RECENCY_DAYS, self._timed and settings.time == "days")
        self.period = codes(AGE_BUCKETS, self._timed and settings.period)
        self.weekday = codes(7, self._timed and settings.day_of_week)
        self.age = codes(AGE_BUCKETS, self._timed and settings.age_feature)
        contextual = settings.context != "none" and catalogue.context
        self.context = ContextEmbedding(catalogue.context, width) if contextual else None
        self.attention = [Attention(settings, half) for _ in range(settings.layers)]
        self.feed_forward = [FeedForward(settings, half) for _ in range(settings.layers)]
        self.pointer = Pointer(settings, self._timed and settings.time == "gaps") if settings.repeats else None
        self.scale = self.add_weight("scale", (width,), initializer="ones")

    def call(self, items: tf.Tensor, events: Events, tail: int | None = None, training: bool = False) -> Encoded:
        """`items`: [rows * length, width], the embeddings of `input_items(events)`."""
        settings, (rows, length) = self._settings, tf.unstack(tf.shape(events.item) - [0, 1])
        x = self._inputs(items, events, training)
        context = None if self.context is None else self.context(events.context)
        distance = tf.range(length)[:, None] - tf.range(length)
        earlier = (distance >= 0) & (distance <= events.reach[:, 1:, None])
        visible = earlier | tf.transpose(earlier, [0, 2, 1]) if settings.training == "masked" else earlier
        mask, prefixed = tf.where(visible, 0.0, HIDDEN)[:, None], settings.context == "prefix" and context is not None
        if prefixed:
            x, mask = _with_prefix(x, mask, context)

        for attention, feed_forward in zip(self.attention[:-1], self.feed_forward, strict=False):
            x = feed_forward(attention(x, mask, distance, None, training), training)
        keys, cut = x, slice(-tail if tail else None, None)
        x = self.attention[-1](x, mask[:, :, cut], distance[cut], tail, training)
        if prefixed and not tail:
            x = last_columns(x, rows, -1, length)

        def predicted(values: tf.Tensor) -> tf.Tensor:
            return values if events.predicted is None else tf.gather(values, events.predicted)

        bonus = latest = None
        if self.pointer is not None:
            pair = self.pointer(x, keys, events, distance, cut)
            bonus, latest = (predicted(tf.reshape(values, [-1, length])) for values in pair)
        x = predicted(x)
        if context is not None and not prefixed:
            x += tf.reduce_sum(context, 1)
        for embedding, code in self._moments(events, cut):
            x += embedding(predicted(tf.reshape(code, [-1])) + 1)
        if self.age is not None:
            x += self.age(log_bucket(events.age, AGE_BUCKETS) + 1)
        x = self.feed_forward[-1](x, training)
        return Encoded((rms_norm(x) if settings.block == "gated" else x) * self.scale, bonus, latest)

    def input_items(self, events: Events) -> tf.Tensor:
        return tf.reshape(events.item[:, self.inputs_cut], [-1])

    @property
    def inputs_cut(self) -> slice:
        """Causal training reads the event before each column. Masked training reads its own, unless predicted."""
        return slice(1, None) if self._settings.training == "masked" else slice(None, -1)

    def _inputs(self, items: tf.Tensor, events: Events, training: bool) -> tf.Tensor:
        settings, reach = self._settings, events.reach[:, 1:]
        blank = self._blank(events, training)
        time, timed = events.time, events.timed[:, None] & (reach > 0)
        codes = [
            (self.action, lambda: tf.where(blank, 0, events.action[:, self.inputs_cut])),
            (self.place, lambda: tf.minimum(reach, tf.range(tf.shape(reach)[1])) + 1),
            (self.count, lambda: log_bucket(events.position[:, 1:], COUNT_BUCKETS) + 1),
            (self.gap, lambda: tf.where(timed, self._gaps(time, training) + 1, 0)),
            (self.recency, lambda: tf.where(timed, tf.minimum(-time[:, :-1] // DAY + 1, RECENCY_DAYS), 0)),
        ]
        blanks = tf.cast(tf.reshape(blank, [-1, 1]), tf.float32)
        x = items * (1 - blanks) + blanks @ self.start[None]
        x = tf.add_n([x, *(table(tf.reshape(code(), [-1])) for table, code in codes if table is not None)])
        return dropout(x, settings.dropout) if training else x

    def _blank(self, events: Events, training: bool) -> tf.Tensor:
        """Where the input is the learned start vector: a user's first column, or a masked one."""
        reach = events.reach[:, 1:]
        if self._settings.training == "causal":
            return tf.equal(reach, 0)
        if not training:
            return tf.broadcast_to(tf.equal(tf.range(tf.shape(reach)[1]), tf.shape(reach)[1] - 1), tf.shape(reach))
        marks = tf.scatter_nd(events.predicted[:, None], tf.ones_like(events.predicted), [tf.size(reach)])
        return tf.reshape(marks > 0, tf.shape(reach))

    def _gaps(self, time: tf.Tensor, training: bool) -> tf.Tensor:
        gaps = time[:, 1:] - time[:, :-1]
        if self._settings.time == "gaps":
            return log_bucket(gaps, GAP_BUCKETS)
        # The paper counts days, and takes the last gap to be 0 when serving.
        return log_bucket((gaps if training else tf.pad(gaps[:, :-1], [[0, 0], [0, 1]])) // DAY, GAP_BUCKETS)

    def _moments(self, events: Events, cut: slice) -> list[tuple[CodeEmbedding, tf.Tensor]]:
        """When a prediction is for. A request always falls in the latest period, which is how trends reach it."""
        time, moments = events.time[:, 1:][:, cut], []
        if self.period is not None:
            moments.append((self.period, log_bucket(-time // (2 * DAY), AGE_BUCKETS)))
        if self.weekday is not None:
            moments.append((self.weekday, (time + events.week_second[:, None]) // DAY % 7))
        return moments


def _with_prefix(x: tf.Tensor, mask: tf.Tensor, context: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Puts a position per context column first. Every position sees them, and they see no event."""
    rows, columns, width = tf.shape(context)[0], tf.shape(context)[1], x.shape[-1]
    x = tf.reshape(tf.concat([context, tf.reshape(x, [rows, -1, width])], 1), [-1, width])
    mask = tf.pad(mask, [[0, 0], [0, 0], [columns, 0], [0, 0]], constant_values=HIDDEN)
    return x, tf.pad(mask, [[0, 0], [0, 0], [0, 0], [columns, 0]])
