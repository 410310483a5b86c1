"""Puts each request's events in order, and lays them out as the padded rows that a scorer reads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from afra.models.scorer import MAX_AGE
from afra.schemas.catalogue import Catalogue
from afra.schemas.request import MAX_HISTORY
from afra.serving.graph.control_flow import rarely
from afra.serving.graph.fields import Listed


class History(NamedTuple):
    """The events of every request, end to end: request r has those from `splits[r]` up to `splits[r + 1]`."""

    item: tf.Tensor  # [events] item numbers, with 0 for an unknown id
    row: tf.Tensor  # [events] the item's row among those that can be recommended, or -1
    action: tf.Tensor  # [events] codes, with 0 for none
    time: tf.Tensor  # [events] int64 Unix seconds, with 0 for none
    splits: tf.Tensor  # [batch + 1]
    timed: tf.Tensor  # [batch] whether the request came with timestamps

    @property
    def rows(self) -> Listed:
        return Listed(self.row, self.splits)

    def take(self, events: tf.Tensor, splits: tf.Tensor) -> "History":
        item, row, action, time = (tf.gather(array, events) for array in (self.item, self.row, self.action, self.time))
        return History(item, row, action, time, splits, self.timed)


class Window(NamedTuple):
    """The fields of `Queries` that hold the history."""

    item: tf.Tensor
    action: tf.Tensor
    time: tf.Tensor
    events: tf.Tensor


def per_event(field: Listed, items: Listed) -> tf.Tensor:
    """[events] the values of a field that some requests of the batch leave out, with zeros for their events."""
    events, values = tf.size(items.values), tf.size(field.values)

    def spread() -> tf.Tensor:
        places = tf.gather(items.splits, field.requests) + field.places
        return tf.scatter_nd(places[:, None], field.values, [events])

    return tf.cond((values > 0) & (values < events), spread, lambda: tf.pad(field.values, [[0, events - values]]))


def oldest_first(history: History, catalogue: Catalogue) -> History:
    """Sorts each history that has timestamps by them. One that has none keeps its order."""
    if catalogue.baskets:
        actions = len(catalogue.actions.values) + 1

        def in_basket_order() -> History:
            # A basket is a set, so the order in which its lines were sent must not reach the model.
            line = tf.cast(history.item, tf.int64) * actions + tf.cast(history.action, tf.int64)
            return _sorted(history, Listed(line, history.splits).padded(), catalogue.size * actions)

        return rarely(tf.reduce_any(history.timed), in_basket_order, history)

    step = _time_steps(history)

    def in_time_order() -> History:
        # Events of one second keep their order, or are reversed with the rest if the history came newest first.
        rises = tf.reduce_any(Listed(step, history.splits).padded() > 0, 1, keepdims=True)
        falls = tf.reduce_any(Listed(step, history.splits).padded() < 0, 1, keepdims=True)
        place = tf.range(tf.cast(tf.reduce_max(history.rows.lengths), tf.int64))
        return _sorted(history, tf.where(falls & ~rises, MAX_HISTORY - 1 - place, place), MAX_HISTORY)

    return rarely(tf.reduce_any(step < 0), in_time_order, history)


def _time_steps(history: History) -> tf.Tensor:
    """[events] the seconds since the same request's previous event, with 0 for its first."""
    steps = tf.pad(history.time, [[0, 1]]) - tf.pad(history.time, [[1, 0]])
    return tf.tensor_scatter_nd_update(steps, history.splits[:, None], tf.zeros_like(history.splits, tf.int64))[:-1]


def _sorted(history: History, tie: tf.Tensor, ties: int) -> History:
    """By time, and then by `tie`, which is [batch, longest history] and holds numbers below `ties`."""
    time = Listed(history.time, history.splits).padded()
    longest = tf.shape(time)[1]
    real = tf.sequence_mask(history.rows.lengths, longest)
    # Both go into one int64. Even a catalogue of millions with a hundred actions leaves room for centuries.
    age = tf.minimum(tf.reduce_max(time, 1, keepdims=True) - time, 2**62 // ties)
    earliness = (age * ties - tie) * tf.cast(history.timed, tf.int64)[:, None]
    order = tf.math.top_k(tf.where(real, earliness, tf.int64.min), longest).indices  # equal keys keep their order
    return history.take(tf.boolean_mask(order + history.splits[:-1, None], real), history.splits)


def of_entities(history: History, catalogue: Catalogue, entities: Sequence[str] | None) -> History:
    """The events on these entities, for a model that was trained on no others. None stands for all."""
    if not entities or set(entities) == set(catalogue.names):
        return history
    is_read = np.array([False, *(name in entities for name in catalogue.names)])  # an unknown id is of none
    entity = tf.searchsorted(catalogue.first_numbers, history.item, side="right")
    kept = tf.cast(tf.where(tf.gather(is_read, entity))[:, 0], tf.int32)
    return history.take(kept, tf.searchsorted(kept, history.splits))


def latest_window(history: History, anchor: tf.Tensor, now: tf.Tensor, window: int) -> Window:
    """Each request's latest `window` events, aligned on the right, and then a column for the event to predict.

    `anchor` is [batch]: the `similar_to` item, which counts as the latest event, or 0. With a window of 4, the
    history a b gives the row `0 0 a b 0`, and with the anchor s it gives `0 a b s 0`.
    """
    ends = history.splits[1:]
    has_anchor = tf.sign(anchor)
    events = ends - history.splits[:-1] + has_anchor
    # One more column than the longest history, so that a model can see where a history starts.
    steps_back = tf.range(tf.minimum(tf.reduce_max(events) + 1, window), -1, -1)  # [columns] such as 4 3 2 1 0
    events_back = steps_back - has_anchor[:, None]  # [batch, columns] 1 at the history's last event
    is_event = (events_back > 0) & (steps_back <= events[:, None])
    # Places count from 1, so that place 0 can hold the padding.
    places = (ends[:, None] + 1 - events_back) * tf.cast(is_event, tf.int32)

    def laid_out(values: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.pad(values, [[1, 0]]), places)

    has_time = is_event & history.timed[:, None]
    seconds_after_now = tf.cast(tf.clip_by_value(laid_out(history.time) - now[:, None], -MAX_AGE, 0), tf.int32)
    return Window(
        item=laid_out(history.item) + anchor[:, None] * tf.cast(tf.equal(steps_back, 1), tf.int32),
        action=laid_out(history.action),
        time=seconds_after_now * tf.cast(has_time, tf.int32),
        events=events,
    )
