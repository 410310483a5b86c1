"""An inverted file over a large catalogue, on stock operations: a request scores only the clusters near its query."""

import numpy as np
import tensorflow as tf
from sklearn.cluster import KMeans

from afra.models.scorer import frozen

ALWAYS = 4_096  # the most popular items, whose embeddings are too far apart to cluster well
PROBED = 12_288  # about as many further items
CLUSTER_SIZE = 256
SAMPLE_PER_CLUSTER = 32


class Shortlist(tf.Module):
    def __init__(self, embeddings: np.ndarray, prior: np.ndarray, available: np.ndarray) -> None:
        super().__init__()
        order = np.flatnonzero(available)
        order = order[np.argsort(-prior[order], kind="stable")]
        rest = order[ALWAYS:]
        points = np.column_stack([embeddings[rest], prior[rest]])
        count = len(rest) // CLUSTER_SIZE + 1
        sample = np.random.default_rng(0).permutation(len(rest))[: count * SAMPLE_PER_CLUSTER]
        means = KMeans(count, init="random", n_init=1, max_iter=8, random_state=0).fit(points[sample])
        cluster = means.predict(points)
        sizes = np.bincount(cluster, minlength=count)
        self.always, self.members = frozen(order[:ALWAYS], tf.int32), frozen(rest[np.argsort(cluster)], tf.int32)
        self.starts, self.sizes = frozen(np.cumsum(sizes) - sizes, tf.int32), frozen(sizes, tf.int32)
        self.centres, self.offsets = frozen(means.cluster_centers_[:, :-1]), frozen(means.cluster_centers_[:, -1])
        self._probes = min(4 * PROBED // CLUSTER_SIZE, count)

    def __call__(self, query: tf.Tensor) -> tf.Tensor:
        """Catalogue rows for one [1, width] query."""
        nearest = tf.math.top_k(
            tf.matmul(query, self.centres, transpose_b=True)[0] + self.offsets, self._probes
        ).indices
        starts, sizes = tf.gather(self.starts, nearest), tf.gather(self.sizes, nearest)
        sizes = tf.clip_by_value(PROBED - tf.cumsum(sizes, exclusive=True), 0, sizes)
        return tf.concat([self.always, tf.gather(self.members, tf.ragged.range(starts, starts + sizes).values)], 0)
