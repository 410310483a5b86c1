"""`filter`: keeps the items that have any asked value of a column, in every asked column."""

import numpy as np
import tensorflow as tf

from afra.models.scorer import Columns, frozen
from afra.schemas.catalogue import Items
from afra.serving.requests import Listed, lookup_table, require


class Filters(tf.Module):
    def __init__(self, target: Items) -> None:
        super().__init__()
        self._names, pairs, self.item_values = tuple(target.columns("categorical")), list[str](), []
        for name in self._names:
            values, lists = target.categorical(name)
            codes = lists.padded()
            self.item_values.append(frozen(np.where(codes < 0, 0, codes + len(pairs) + 1), tf.int32))
            pairs += [f"{name}={value}" for value in values]
        self._size = len(pairs) + 1
        self.columns, self.pairs = lookup_table([f"{name}=" for name in self._names]), lookup_table(pairs)

    def asked(self, filters: Listed) -> tf.Tensor:
        """[batch, categorical columns] whether the request filters on the column."""
        column = self.columns.lookup(tf.strings.regex_replace(filters.values, "(?s)=.*", "="))
        known = ", ".join(self._names) or "none"
        with tf.control_dependencies([require({f"`filter` takes column=value; the columns are: {known}": column < 1})]):
            return _marks(filters, column, len(self._names) + 1)[:, 1:]

    def passing(self, filters: Listed, asked: tf.Tensor, columns: Columns) -> tf.Tensor:
        """[batch, columns]"""
        wanted = _marks(filters, self.pairs.lookup(filters.values), self._size) & (tf.range(self._size) > 0)
        passing = tf.ones([tf.shape(asked)[0], columns.count], tf.bool)
        for index, values in enumerate(self.item_values):

            def narrowed(index: int = index, values: tf.Variable = values, passing: tf.Tensor = passing) -> tf.Tensor:
                matches = tf.reduce_any(tf.gather(wanted, columns.take(values), axis=1), 2)
                return passing & (matches | ~asked[:, index, None])

            passing = tf.cond(tf.reduce_any(asked[:, index]), narrowed, lambda passing=passing: passing)
        return passing


def _marks(filters: Listed, codes: tf.Tensor, size: int) -> tf.Tensor:
    places = tf.stack([filters.requests, codes], 1)
    return tf.scatter_nd(places, tf.ones_like(codes), [tf.size(filters.lengths), size]) > 0
