"""Embeds the items that one step needs, so that its cost does not grow with the catalogue."""

from typing import Any

import numpy as np
import tensorflow as tf

from afra.models.features.item_features import ItemFeatures
from afra.models.layers.basic import KeyedTable, Linear

Batch = dict[str, Any]  # arrays on the host, tensors inside a step

DENSE_TOKENS = 65_536  # up to here, updating the whole table is quicker than finding the rows that changed
ONE_HOT_VALUES = 16
EXPORT_ITEMS = 65_536


class ItemEncoder(KeyedTable):
    """The sum of an item's token embeddings or, with `concatenate`, one embedding per field side by side."""

    def __init__(
        self,
        features: ItemFeatures,
        width: int,
        deviation: float,
        *,
        concatenate: bool = False,
        one_hot: bool = False,
        feature_weight: float = 1.0,
        id_doubt: float = 0.0,
        compiled: bool = False,
    ) -> None:
        super().__init__(features.keys, width, deviation)
        self._features, self._compiled = features, compiled
        self._token_field = features.token_field
        self._token_weight = np.full(len(features.keys), feature_weight, np.float32)
        self._token_weight[: len(features.mentions)] = features.mentions / (features.mentions + id_doubt)
        self._slots = len(features.fields) if concatenate else 1
        self._few_tokens = len(features.keys) <= DENSE_TOKENS
        self.width = self._slots * width
        vector_width = features.vectors.shape[1]
        self.from_vector = (
            Linear(vector_width, self.width, gain=deviation * vector_width**0.5) if vector_width else None
        )
        # Tokens of a field with few values, such as a style or a price bucket, can stay one-hot.
        small = one_hot & (np.diff(features.field_starts) <= ONE_HOT_VALUES)[self._token_field]
        codes = np.arange(len(small)) - features.field_starts[self._token_field]
        self._one_hot = np.where(small, codes, -1).astype(np.int32) if small.any() else None

    def describe(self, items: np.ndarray, without_id: np.ndarray | None = None) -> Batch:
        """The host's half: the bags of these item numbers. Those marked `without_id` rely on their features."""
        bags = self._features.bags[items]
        owner, token = np.repeat(np.arange(len(items), dtype=np.int32), np.diff(bags.indptr)), bags.indices
        weight, field = bags.data * self._token_weight[token], self._token_field[token]
        if without_id is not None:
            weight[without_id[owner] & (field == 0) & (bags.data >= 1)] = 0
        slot = owner if self._slots == 1 else owner * self._slots + field
        batch = {"vector": self._features.vectors[items], "weight": weight}
        if not self._few_tokens:
            batch["tokens"], token = np.unique(token, return_inverse=True)
        return {**batch, "entry": np.stack([slot, token], axis=1, dtype=np.int64)}

    def largest(self, items: int) -> dict[str, int]:
        """The longest that `describe` makes each array for this many items."""
        entries = int(np.sort(np.diff(self._features.bags.indptr))[-items:].sum())
        return {"vector": items, "weight": entries, "entry": entries, "tokens": min(entries, len(self.keys))}

    def lookup(self, tokens: tf.Tensor | None) -> tf.Tensor:
        rows = tf.convert_to_tensor(self.rows) if tokens is None else tf.gather(self.rows, tokens)
        if self._one_hot is None:
            return rows
        codes = self._one_hot if tokens is None else tf.gather(self._one_hot, tokens)
        return tf.where(codes[:, None] >= 0, tf.one_hot(codes, self.rows.shape[1]), rows)

    def call(self, batch: Batch) -> tf.Tensor:
        rows, entry, weight = self.lookup(batch.get("tokens")), batch["entry"], batch["weight"]
        slots = tf.shape(batch["vector"], tf.int64)[0] * self._slots
        if self._compiled:  # XLA has no sparse product
            sums = tf.math.unsorted_segment_sum(tf.gather(rows, entry[:, 1]) * weight[:, None], entry[:, 0], slots)
        else:
            shape = tf.stack([slots, tf.shape(rows, tf.int64)[0]])
            sums = tf.sparse.sparse_dense_matmul(tf.SparseTensor(entry, weight, shape), rows)
        embedded = tf.reshape(sums, [-1, self.width])
        return embedded if self.from_vector is None else embedded + self.from_vector(batch["vector"])

    def table(self, items: np.ndarray, then: Any = tf.identity, dtype: type = np.float32) -> np.ndarray:
        """These items' embeddings, passed through `then`, a part at a time."""
        result: np.ndarray = np.zeros((len(items), then(tf.zeros([1, self.width])).shape[1]), dtype)
        for start in range(0, len(items), EXPORT_ITEMS):
            result[start : start + EXPORT_ITEMS] = then(self.call(self.describe(items[start : start + EXPORT_ITEMS])))
        return result


class Numbering:
    """Numbers a step's items from 0, in time that depends on the step alone."""

    def __init__(self, size: int) -> None:
        self._place = np.full(size, -1, np.int32)
        self.items = np.zeros(0, np.int32)

    def restart(self, first: np.ndarray) -> None:
        self._place[self.items] = -1
        self.items = first
        self._place[first] = np.arange(len(first))

    def find(self, items: np.ndarray) -> np.ndarray:
        return self._place[items]

    def add(self, items: np.ndarray) -> np.ndarray:
        new = np.unique(items[self._place[items] < 0])
        self._place[new] = np.arange(len(self.items), len(self.items) + len(new))
        self.items = np.concatenate([self.items, new])
        return self._place[items]
