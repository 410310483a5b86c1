"""How the counting kinds treat actions: negative events are skipped, and a request may ask for actions of its own."""

import numpy as np
import tensorflow as tf

from afra.models.scorer import Queries, frozen
from afra.schemas.catalogue import Catalogue
from afra.schemas.sequences import Sequences


def is_positive(catalogue: Catalogue) -> np.ndarray:
    """[action codes] False for a return or the like. Code 0 is an unknown action."""
    return np.array([True, *(action not in catalogue.negative_actions for action in catalogue.actions.values)])


def positive_events(chunk: Sequences, catalogue: Catalogue) -> Sequences:
    return chunk.where(is_positive(catalogue)[chunk.action])


class RequestActions(tf.Module):
    """A kind's tables have a row for the config's targets, and then one for each action that was counted.

    `codes` gives those actions' codes, and `totals` [rows] how often each row happens.
    """

    def __init__(self, catalogue: Catalogue, codes: np.ndarray, totals: np.ndarray) -> None:
        super().__init__()
        self.rows = len(totals)
        row_weights = np.zeros((len(catalogue.actions.values) + 1, self.rows))
        row_weights[codes, np.arange(1, self.rows)] = totals[1:] * (codes > 0)
        self._row_weights, self._positive = frozen(row_weights), frozen(is_positive(catalogue), tf.int32)

    def asked(self, queries: Queries) -> tf.Tensor:
        """[batch, rows], summing to 1: the asked actions by how often they happen, or else the first row alone."""
        weights = queries.target_action @ self._row_weights
        total = tf.reduce_sum(weights, 1, keepdims=True)
        return tf.math.divide_no_nan(weights, total) + tf.one_hot(0, self.rows) * (1 - tf.sign(total))

    def positive_history(self, queries: Queries) -> tf.Tensor:
        """`queries.item`, with 0 in the place of negative events."""
        return queries.item * tf.gather(self._positive, queries.action)
