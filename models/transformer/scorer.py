"""The transformer as it serves: the same encoder, with every item's embedding worked out beforehand."""

import numpy as np
import tensorflow as tf

from afra.models.neighbours import Neighbours
from afra.models.scorer import LARGE_CATALOGUE, Columns, Queries, Scorer, frozen
from afra.models.transformer.encoder import WEEK, Encoded, Events
from afra.models.transformer.network import INPUT_SCALE, TransformerNetwork
from afra.models.transformer.settings import Settings
from afra.models.transformer.shortlist import Shortlist
from afra.models.transformer.successions import votes


class TransformerScorer(Scorer):
    def __init__(
        self,
        network: TransformerNetwork,
        settings: Settings,
        embeddings: np.ndarray,
        prior: np.ndarray,
        available: np.ndarray,
        successions: Neighbours | None,
    ) -> None:
        """`embeddings` has a row per item number, `prior` and `available` one per recommendable item."""
        super().__init__()
        self.window, self.encoder = settings.length, network.encoder
        inputs = network.input_table(np.arange(len(embeddings)))
        self.vectors = frozen(embeddings if inputs is None else inputs)
        self._scale = INPUT_SCALE if inputs is None else 1.0
        self.outputs, self.prior = frozen(embeddings[1 : len(prior) + 1]), frozen(prior)
        self.successions = successions and (
            frozen(successions.items, tf.int32),
            frozen(successions.strengths * settings.succession_weight),
        )
        self.index = None
        if available.sum() > LARGE_CATALOGUE:
            self.index = Shortlist(embeddings[1 : len(prior) + 1], prior, available)

    def shortlist(self, encoded: tuple[Encoded, tf.Tensor]) -> tf.Tensor | None:
        if self.index is None:
            return None
        history = encoded[1][0]
        if self.successions:
            history = tf.concat([history, votes(*self.successions, history[None])[0][0]], 0)
        own = tf.where(history <= self.prior.shape[0], tf.nn.relu(history - 1), 0)
        return tf.unique(tf.concat([self.index(encoded[0].query), own], 0)).y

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
        items = tf.gather(self.vectors, self.encoder.input_items(events)) * self._scale
        return self.encoder(items, events, 1), queries.item[:, :-1]

    def score(self, encoded: tuple[Encoded, tf.Tensor], columns: Columns) -> tf.Tensor:
        (query, bonus, latest), history = encoded
        scores = tf.nn.bias_add(
            tf.matmul(query, columns.take(self.outputs), transpose_b=True), columns.take(self.prior)
        )
        if self.successions:
            scores = columns.add_per_row(scores, *votes(*self.successions, history))
        return scores if bonus is None else columns.add_per_row(scores, history, tf.where(latest, bonus, 0.0))
