"""Rows of events, as the encoder reads them."""

from typing import NamedTuple

import tensorflow as tf

from afra.schemas.sequences import DAY

WEEK = 7 * DAY
GAP_BUCKETS = 26


class Events(NamedTuple):
    """Column c + 1 is predicted from the columns up to c, and from its own time and context."""

    item: tf.Tensor  # [rows, length + 1] any numbering; equal numbers are the same item
    action: tf.Tensor
    time: tf.Tensor  # seconds after the reference: the log's end in training, `now` in serving
    reach: tf.Tensor  # how many of the same user's events directly precede
    position: tf.Tensor  # how many events the user had before
    timed: tf.Tensor  # [rows] whether the history's times are known
    week_second: tf.Tensor  # [rows] the reference's place in its week
    predicted: tf.Tensor  # [predictions] flat places in the last `tail` columns; serving gives None, for all
    context: tf.Tensor  # [predictions, columns], or [rows, columns] where it is a prefix
    age: tf.Tensor  # [predictions] the predicted item's age in days; 0 when serving
