"""Lays the requests' histories out as the rows that a scorer reads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from afra.models.scorer import MAX_AGE, Queries
from afra.schemas.catalogue import Catalogue
from afra.serving.graph.requests import Listed, Requests


class History(NamedTuple):
    item: Listed
    action: Listed
    time: Listed


class QueryLayout:
    def __init__(self, catalogue: Catalogue, window: int, entities: Sequence[str] | None) -> None:
        self._window, self._baskets = window, catalogue.baskets
        self._actions = len(catalogue.actions.values) + 1
        self._ties = catalogue.size * self._actions
        self._read = None
        if entities and set(entities) != set(catalogue.names):
            places = np.array([catalogue.names.index(name) for name in entities])
            self._read = catalogue.first_numbers[np.column_stack([places, places + 1])]

    def queries(self, requests: Requests, history: History, anchor: tf.Tensor, cart: Listed, wanted: Listed) -> Queries:
        """`anchor` is the `similar_to` item or 0; it counts as the latest event."""
        items, read = history.item, self._read
        splits, now, kept = items.splits, requests.now, self._order(history)
        if read is not None:
            inside = tf.reduce_any((items.values[:, None] >= read[:, 0]) & (items.values[:, None] < read[:, 1]), 1)
            places = tf.cast(tf.where(tf.gather(inside, kept))[:, 0], tf.int32)
            splits, kept = tf.searchsorted(places, splits), tf.gather(kept, places)
        anchored = tf.cast(anchor > 0, tf.int32)
        events = splits[1:] - splits[:-1] + anchored
        # One more column than the longest history, so that a model can see where a history starts.
        back = tf.range(tf.minimum(tf.reduce_max(events) + 1, self._window), -1, -1)
        behind = back - anchored[:, None]
        real = (behind > 0) & (back <= events[:, None])
        place = tf.gather(tf.pad(kept, [[0, 1]]), tf.where(real, splits[1:, None] - behind, tf.size(kept)))
        offset = place - items.splits[:-1, None]

        def column(field: Listed) -> tuple[tf.Tensor, tf.Tensor]:
            present = real & (field.lengths > 0)[:, None]
            places = tf.where(present, field.splits[:-1, None] + offset + 1, 0)
            return tf.gather(tf.pad(field.values, [[1, 0]]), places), present

        time, has_time = column(history.time)
        time = tf.where(has_time, tf.clip_by_value(time - now[:, None], -MAX_AGE, 0), tf.zeros_like(time))
        asked = tf.stack([wanted.requests, wanted.values], 1)
        return Queries(
            item=column(items)[0] + tf.where(tf.equal(back, 1), anchor[:, None], 0),
            action=column(history.action)[0],
            time=tf.cast(time, tf.int32),
            timed=history.time.lengths > 0,
            events=events,
            context=requests.context,
            now=now,
            cart=_as_sets(cart),
            target_action=tf.sign(tf.scatter_nd(asked, tf.ones(tf.shape(asked)[:1]), [tf.size(now), self._actions])),
        )

    def _order(self, history: History) -> tf.Tensor:
        """The events' places, oldest first within each request."""
        item = _padded(history.item)
        action, time = (_padded(field, tf.shape(item)) for field in (history.action, history.time))
        key = tf.maximum(time - tf.reduce_max(time, 1, keepdims=True), -(2**62 // self._ties))
        if self._baskets:
            tie = tf.cast(item, tf.int64) * self._actions + tf.cast(action, tf.int64)
            key = (key * self._ties + tie) * tf.cast(history.time.lengths > 0, tf.int64)[:, None]
        real = tf.sequence_mask(history.item.lengths, tf.shape(item)[1])
        order = tf.math.top_k(tf.where(real, -key, tf.int64.min), tf.shape(item)[1]).indices
        return tf.boolean_mask(order + history.item.splits[:-1, None], real)


def _padded(field: Listed, shape: tf.Tensor | None = None) -> tf.Tensor:
    return tf.RaggedTensor.from_row_splits(field.values, field.splits, validate=False).to_tensor(shape=shape)


def _as_sets(numbers: Listed) -> tf.Tensor:
    rows = tf.sort(_padded(numbers), 1)
    return tf.sort(tf.where(tf.equal(rows, tf.pad(rows, [[0, 0], [1, 0]])[:, :-1]), 0, rows), 1)
