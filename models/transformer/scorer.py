"""The transformer as it serves: the same encoder, with every item's embedding worked out beforehand."""

import numpy as np
import tensorflow as tf

from afra.models.scorer import Columns, Queries, Scorer, frozen
from afra.models.transformer.encoder import WEEK, Encoded, Events
from afra.models.transformer.network import TransformerNetwork


class TransformerScorer(Scorer):
    def __init__(self, network: TransformerNetwork, window: int, embeddings: np.ndarray, prior: np.ndarray) -> None:
        """`embeddings` has a row per item number, `prior` one per recommendable item."""
        super().__init__()
        self.window, self.encoder = window, network.encoder
        inputs = network.input_table(np.arange(len(embeddings)))
        self.vectors = frozen(embeddings * network.input_scale if inputs is None else inputs)
        self.outputs, self.prior = frozen(embeddings[1 : len(prior) + 1]), frozen(prior)

    def encode(self, queries: Queries) -> tuple[Encoded, tf.Tensor]:
        # Padding keeps one column in front of a history shorter than the window, for the start vector.
        position = tf.maximum(queries.events[:, None] - tf.range(tf.shape(queries.item)[1] - 1, -1, -1), 0)
        events = Events(
            item=queries.item,
            action=queries.action,
            time=queries.time,
            reach=position,
            position=position,
            timed=queries.timed,
            week_second=tf.cast(queries.now % WEEK, tf.int32),
            predicted=None,
            context=queries.context,
            age=tf.zeros_like(queries.events),
        )
        items = tf.gather(self.vectors, self.encoder.input_items(events))
        return self.encoder(items, events, 1), queries.item[:, :-1]

    def score(self, encoded: tuple[Encoded, tf.Tensor], columns: Columns) -> tf.Tensor:
        (query, bonus, latest), history = encoded
        scores = tf.nn.bias_add(
            tf.matmul(query, columns.take(self.outputs), transpose_b=True), columns.take(self.prior)
        )
        return scores if bonus is None else columns.add_per_row(scores, history, tf.where(latest, bonus, 0.0))
