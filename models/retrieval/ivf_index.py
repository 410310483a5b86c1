"""An IVF index (Sivic and Zisserman 2003) on stock operations: a request scores only the clusters near its query."""

import numpy as np
import tensorflow as tf
from sklearn.cluster import KMeans

from afra.models.scorer import frozen

ALWAYS = 4_096  # the most popular items, whose embeddings are too far apart to cluster well
PROBED = 24_576  # about as many further items are scanned
KEPT = 1_024  # and the best of them are scored in full
CLUSTER_SIZE = 128
SAMPLE_PER_CLUSTER = 24


class IvfIndex(tf.Module):
    def __init__(self, embeddings: np.ndarray, prior: np.ndarray, available: np.ndarray) -> None:
        """`embeddings` is [items, width]. `prior` [items] is added to the products, as one more dimension."""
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
        by_cluster = np.argsort(cluster)
        self.always, self.members = frozen(order[:ALWAYS], tf.int32), frozen(rest[by_cluster], tf.int32)
        self.points = frozen(points[by_cluster])  # a copy, since rows that lie together are much quicker to read
        self.starts, self.sizes = frozen(np.cumsum(sizes) - sizes, tf.int32), frozen(sizes, tf.int32)
        self.centres = frozen(means.cluster_centers_)
        self._probes = min(4 * PROBED // CLUSTER_SIZE, count)

    def __call__(self, query: tf.Tensor) -> tf.Tensor:
        """Catalogue rows for one [1, width] query."""
        query = tf.pad(query, [[0, 0], [0, 1]], constant_values=1.0)

        def best(points: tf.Tensor, count: int | tf.Tensor, in_order: bool) -> tf.Tensor:
            return tf.math.top_k(tf.matmul(query, points, transpose_b=True)[0], count, in_order).indices

        nearest = best(self.centres, self._probes, True)
        starts, sizes = tf.gather(self.starts, nearest), tf.gather(self.sizes, nearest)
        sizes = tf.clip_by_value(PROBED - tf.cumsum(sizes, exclusive=True), 0, sizes)
        probed = tf.ragged.range(starts, starts + sizes).values
        kept = best(tf.gather(self.points, probed), tf.minimum(KEPT, tf.size(probed)), False)
        return tf.concat([self.always, tf.gather(self.members, tf.gather(probed, kept))], 0)
