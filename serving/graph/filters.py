"""`filter`: keeps the items that have any asked value of a column, in every asked column."""

import numpy as np
import tensorflow as tf

from afra.models.scorer import CandidateSet, frozen
from afra.schemas.catalogue import Items
from afra.serving.graph.requests import Listed, lookup_table, require


class Filters(tf.Module):
    def __init__(self, target: Items) -> None:
        super().__init__()
        self._names, pairs = tuple(target.columns("categorical")), list[str]()
        items, sizes = [np.zeros(0, np.int32)], [np.zeros(1, np.int64)]  # pair 0 is unknown, and no item has it
        for name in self._names:
            values, lists = target.categorical(name)
            pairs += [f"{name}={value}" for value in values]
            items.append(lists.owners[np.argsort(lists.codes, kind="stable")] + 1)
            sizes.append(np.bincount(lists.codes, minlength=len(values)))
        # The item numbers that have each pair, end to end.
        self.items, self.starts = (
            frozen(np.concatenate(items), tf.int32),
            frozen(np.cumsum([0, *np.concatenate(sizes)]), tf.int32),
        )
        self.columns, self.pairs = lookup_table([f"{name}=" for name in self._names]), lookup_table(pairs)

    def asked(self, filters: Listed) -> tf.Tensor:
        """[batch, categorical columns] whether the request filters on the column."""
        column = self._column(filters)
        message = f"`filter` takes column=value; the columns are: {', '.join(self._names) or 'none'}"
        with tf.control_dependencies([require({message: column < 1})]):
            shape = [tf.size(filters.lengths), len(self._names) + 1]
            return tf.scatter_nd(tf.stack([filters.requests, column], 1), tf.ones_like(column), shape)[:, 1:] > 0

    def passing(self, filters: Listed, asked: tf.Tensor, columns: CandidateSet) -> tf.Tensor:
        """[batch, columns]"""
        passing = tf.ones([tf.shape(asked)[0], columns.count], tf.bool)
        pairs, column = self.pairs.lookup(filters.values), self._column(filters)
        for index in range(len(self._names)):

            def narrowed(index: int = index, passing: tf.Tensor = passing) -> tf.Tensor:
                # A value that a request names twice is looked up once.
                size = tf.size(self.starts, tf.int64)
                own = tf.cast(tf.where(tf.equal(column, index + 1), pairs, 0), tf.int64)
                distinct = tf.unique(tf.cast(filters.requests, tf.int64) * size + own).y
                request, pair = distinct // size, distinct % size
                places = tf.ragged.range(tf.gather(self.starts, pair), tf.gather(self.starts, pair + 1))
                requests = tf.cast(tf.gather(request, places.value_rowids()), tf.int32)
                hits = columns.add(tf.zeros(tf.shape(passing)), requests, tf.gather(self.items, places.values), 1.0)
                return passing & ((hits > 0) | ~asked[:, index, None])

            passing = tf.cond(tf.reduce_any(asked[:, index]), narrowed, lambda passing=passing: passing)
        return passing

    def _column(self, filters: Listed) -> tf.Tensor:
        return self.columns.lookup(tf.strings.regex_replace(filters.values, "(?s)=.*", "="))
