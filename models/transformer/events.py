"""What the encoder reads, in training and in serving alike."""

from typing import NamedTuple

import tensorflow as tf

from afra.schemas.sequences import DAY

WEEK = 7 * DAY
GAP_BUCKETS = 26  # of the time between two events, each twice as wide as the one before


class EventRows(NamedTuple):
    """Rows of events. Column c + 1 is predicted from the columns up to c, and from its own time."""

    item: tf.Tensor  # [rows, length + 1] item numbers
    action: tf.Tensor  # [rows, length + 1]
    time: tf.Tensor  # [rows, length + 1] seconds after the reference: the log's end in training, `now` in serving
    history_length: tf.Tensor  # [rows, length + 1] how many of the same user's events directly precede
    position: tf.Tensor  # [rows, length + 1] how many events the user had before, in these rows or not
    same_basket: tf.Tensor  # [rows, length + 1] whether the event before is in the same basket
    timed: tf.Tensor  # [rows] whether the history's times are known
    week_second: tf.Tensor  # [rows] the reference's place in its week
    context: tf.Tensor  # [rows, context columns] of the last column

    @property
    def distance(self) -> tf.Tensor:
        """[length, length]: for predicting column c + 1, how many events lie between it and column k."""
        columns = tf.range(tf.shape(self.item)[1] - 1)
        return columns[:, None] - columns


class Questions(NamedTuple):
    """The predictions that are wanted of some rows. Only a row's last `tail` columns can hold one."""

    place: tf.Tensor | None  # [predictions] row * tail + the column within the tail; None for every place
    context: tf.Tensor  # [predictions, context columns]
    target_action: tf.Tensor  # [predictions, any] action codes among zeros; only zeros for the default
    item_age: tf.Tensor  # [predictions] the true item's age in days; 0 when serving

    def pick(self, per_place: tf.Tensor) -> tf.Tensor:
        """[predictions, ...] from [rows * tail, ...]."""
        return per_place if self.place is None else tf.gather(per_place, self.place)


def tail_of(tail: int | None) -> slice:
    """The last `tail` columns, or all."""
    return slice(-tail if tail else None, None)
