"""The LTR baseline's view of a user: top three values of each item feature, content-type frequencies, and context."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from afra.models.features.item_features import ItemFeatures
from afra.models.features.keys import keys_of
from afra.models.layers.basic import CodeEmbedding, ContextEmbedding, Layer, Linear
from afra.schemas.catalogue import Catalogue

HISTORY = 32
FAVOURITES = 3


class History(NamedTuple):
    tokens: tf.Tensor  # [users, events, fields] as `main_tokens` gives them
    entity: tf.Tensor  # [users, events] from 1; 0 for padding
    action: tf.Tensor  # [users, events]
    context: tf.Tensor  # [users, context columns]


def main_tokens(features: ItemFeatures) -> np.ndarray:
    """[item numbers, fields] the heaviest token of each field, such as an outfit's commonest brand, or -1."""
    bags = features.bags.tocoo()
    order = np.argsort(bags.data, kind="stable")
    tokens = np.full((bags.shape[0], len(features.fields)), -1, np.int32)
    tokens[bags.row[order], features.token_field[bags.col[order]]] = bags.col[order]
    return tokens


def favourites(tokens: tf.Tensor) -> tf.Tensor:
    """[users, events, fields] to [users, fields, 3]: the commonest tokens, the more recent first in a tie, then -1."""
    tokens = tf.pad(tf.transpose(tokens[:, ::-1], [0, 2, 1]), [[0, 0], [0, 0], [0, FAVOURITES]], constant_values=-1)
    same = tf.cast(tf.equal(tokens[..., None], tokens[..., None, :]), tf.float32)
    first = tf.equal(tf.reduce_sum(tf.linalg.band_part(same, -1, 0), -1), 1.0)
    counts, places = tf.math.top_k(tf.where(first & (tokens >= 0), tf.reduce_sum(same, -1), 0.0), FAVOURITES)
    return tf.where(counts > 0, tf.gather(tokens, places, batch_dims=2), -1)


class UserFeatures(Layer):
    def __init__(self, catalogue: Catalogue, item_width: int, width: int) -> None:
        super().__init__()
        self._inputs = FAVOURITES * item_width
        self.from_favourites = Linear(self._inputs, width)
        self.entity = CodeEmbedding(keys_of("entity", catalogue.names), width)
        self.action = CodeEmbedding(keys_of("action", catalogue.actions.values), width)
        self.context = ContextEmbedding(catalogue.context, width)

    def call(self, history: History, token_rows: tf.Tensor) -> tf.Tensor:
        """The user's share of the first layer."""
        tokens = favourites(history.tokens)
        embedded = tf.gather(token_rows, tf.maximum(tokens, 0)) * tf.cast(tokens >= 0, tf.float32)[..., None]
        result = self.from_favourites(tf.reshape(embedded, [-1, self._inputs]))
        for table, codes in ((self.entity, history.entity), (self.action, history.action)):
            counts = tf.reduce_sum(tf.one_hot(codes - 1, len(table.keys)), 1)
            result += tf.math.divide_no_nan(counts, tf.reduce_sum(counts, 1, keepdims=True)) @ table.rows
        return result + tf.reduce_sum(self.context(history.context), 1)
