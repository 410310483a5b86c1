"""Lays the requests' histories out as the rows that a scorer reads."""

import numpy as np
import tensorflow as tf

from afra.models.scorer import MAX_AGE, Queries
from afra.serving.graph.requests import Listed, Requests


def queries(
    requests: Requests, items: Listed, actions: tf.Tensor, anchor: tf.Tensor, window: int, read: np.ndarray | None
) -> Queries:
    """`anchor` is the `similar_to` item or 0; it counts as the latest event. `read` gives the item numbers to keep."""
    splits, now, kept = items.splits, requests.now, None
    if read is not None:
        inside = tf.reduce_any((items.values[:, None] >= read[:, 0]) & (items.values[:, None] < read[:, 1]), 1)
        kept = tf.cast(tf.where(inside)[:, 0], tf.int32)
        splits = tf.searchsorted(kept, splits)
    anchored = tf.cast(anchor > 0, tf.int32)
    events = splits[1:] - splits[:-1] + anchored
    # One more column than the longest history, so that a model can see where a history starts.
    back = tf.range(tf.minimum(tf.reduce_max(events) + 1, window), -1, -1)
    behind = back - anchored[:, None]
    real = (behind > 0) & (back <= events[:, None])
    place = splits[1:, None] - behind
    if kept is not None:
        place = tf.gather(tf.pad(kept, [[0, 1]]), tf.where(real, place, tf.size(kept)))
    offset = place - items.splits[:-1, None]

    def column(field: Listed, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        present = real & (field.lengths > 0)[:, None]
        return tf.gather(tf.pad(values, [[1, 0]]), tf.where(present, field.splits[:-1, None] + offset + 1, 0)), present

    times = requests.lists["timestamp"]
    time, has_time = column(times, times.values)
    return Queries(
        item=column(items, items.values)[0] + tf.where(tf.equal(back, 1), anchor[:, None], 0),
        action=column(requests.lists["action"], actions)[0],
        time=tf.cast(
            tf.where(has_time, tf.clip_by_value(time - now[:, None], -MAX_AGE, 0), tf.zeros_like(time)), tf.int32
        ),
        timed=times.lengths > 0,
        events=events,
        context=requests.context,
        now=now,
    )
