"""`similar_to`: lifts the items whose vectors point the way the anchor's does."""

import numpy as np
import tensorflow as tf

from afra.models.scorer import CandidateSet, frozen
from afra.schemas.catalogue import Items

STRENGTH = 8.0  # log-score per unit of cosine


class Similarity(tf.Module):
    """A category dominates its items' vectors. So when a request filters on the category, as in "a table for this
    sofa", each category's mean is taken out first, which leaves style, price and the like to match."""

    def __init__(self, vectors: tf.Variable, target: Items, category: str | None) -> None:
        super().__init__()
        self.vectors, self._filter = vectors, None
        if category:
            self._filter = target.columns("categorical").index(category)
            codes = target.first_codes(category) + 1
            means = tf.math.unsorted_segment_mean(
                tf.cast(vectors[1 : len(target) + 1], tf.float32), codes, codes.max() + 1
            )
            self.means = frozen(np.vstack([means.numpy(), np.zeros_like(means[:1])]))
            other = np.full(vectors.shape[0] - len(target) - 1, codes.max() + 1)
            self.categories = frozen(np.concatenate([[codes.max() + 1], codes, other]), tf.int32)

    def lift(self, anchor: tf.Tensor, filtered: tf.Tensor, columns: CandidateSet) -> tf.Tensor:
        """[batch, columns]; zeros for a request without an anchor."""
        numbers = columns.rows(tf.range(columns.count)) + 1

        def cosines(centred: bool) -> tf.Tensor:
            sides = []
            for items in (anchor, numbers):
                vectors = tf.cast(tf.gather(self.vectors, items), tf.float32)
                if centred:
                    vectors -= tf.gather(self.means, tf.gather(self.categories, items))
                sides.append(tf.math.l2_normalize(vectors, 1))
            return tf.matmul(*sides, transpose_b=True)

        result = cosines(False)
        if self._filter is not None:
            across = filtered[:, self._filter]
            result = tf.cond(
                tf.reduce_any(across), lambda: tf.where(across[:, None], cosines(True), result), lambda: result
            )
        return tf.where(anchor[:, None] > 0, STRENGTH * result, 0.0)
