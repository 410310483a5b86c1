"""The simple model that the transformer starts from: a weighted mean of the history's item embeddings."""

import tensorflow as tf

from afra.models.layers.basic import MASK_VALUE, Layer, dropout
from afra.models.transformer.events import EventRows, tail_of
from afra.models.transformer.positions import DistanceBias


class HistoryPooling(Layer):
    """Each event weighs by its distance alone. In short sessions over a large catalogue, that is most of what can be
    learned, and it takes a few hundred steps."""

    def __init__(self, length: int, dropout_rate: float) -> None:
        super().__init__()
        self._dropout = dropout_rate
        self.distance = DistanceBias(1, length, decay=1.0)

    def call(self, items: tf.Tensor, rows: EventRows, tail: int | None, training: bool) -> tf.Tensor:
        """[rows * tail, width] from the embeddings of each row's items but the last, [rows * length, width]."""
        cut, width = tail_of(tail), items.shape[-1]
        distance = rows.distance[cut]
        in_history = (distance >= 0) & (distance < rows.history_length[:, 1:][:, cut, None])
        shares = tf.nn.softmax(tf.where(in_history, self.distance(distance), MASK_VALUE)) * tf.cast(
            in_history, tf.float32
        )
        items = dropout(items, self._dropout) if training else items
        return tf.reshape(shares @ tf.reshape(items, [tf.shape(shares)[0], -1, width]), [-1, width])
