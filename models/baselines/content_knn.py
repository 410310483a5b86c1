"""IB-CNN-kNN: the newest items score by how well the history's last articles match their members' vectors."""

import numpy as np
import scipy.sparse as sparse
import tensorflow as tf
from sklearn.preprocessing import normalize

from afra.models.baselines.popularity import PopularityLearner, PopularityScorer
from afra.models.features.item_features import membership, unit_vectors
from afra.models.scorer import CandidateSet, Queries, Scorer, frozen
from afra.schemas.errors import InputError

LAST_ARTICLES = 10
NEWEST = 200
WINDOW = 100
LEAD = 100.0  # puts every compared item ahead of those that only popularity ranks
SHARPNESS = 20.0  # log-score per unit of cosine


class ContentKnnScorer(PopularityScorer):
    window = WINDOW

    def __init__(
        self, shares: np.ndarray, vectors: np.ndarray, images: np.ndarray, newest: np.ndarray, parts: sparse.csr_matrix
    ) -> None:
        """`parts` is [newest, item numbers]: the weight of each member in the item's mean."""
        super().__init__(shares, vectors)
        members = np.unique(parts.indices)
        self.images, self.member_images = frozen(images), frozen(images[members])
        self.newest, self.mean = frozen(newest, tf.int32), frozen(parts[:, members].toarray().T)

    def lifted(self, encoded: Queries) -> tf.Tensor:
        return self.newest

    def score(self, encoded: Queries, columns: CandidateSet) -> tf.Tensor:
        history = tf.gather(self.images, encoded.item)
        has_vector = tf.reduce_any(tf.not_equal(history, 0.0), -1)
        latest = has_vector & (tf.cumsum(tf.cast(has_vector, tf.int32), 1, reverse=True) <= LAST_ARTICLES)
        _, places = tf.math.top_k(tf.cast(latest, tf.int32), tf.minimum(LAST_ARTICLES, tf.shape(latest)[1]))
        cosines = tf.einsum("bad,md->bam", tf.gather(history, places, batch_dims=1), self.member_images)
        best = tf.reduce_max(tf.where(tf.gather(latest, places, batch_dims=1)[..., None], cosines, -1.0), 1)
        lift = LEAD + SHARPNESS * (best @ self.mean) - tf.gather(self.log_shares, self.newest - 1)
        lift = tf.where(tf.reduce_any(latest, 1, keepdims=True), lift, 0.0)
        return columns.add_per_row(super().score(encoded, columns), tf.broadcast_to(self.newest, tf.shape(lift)), lift)


class ContentKnnLearner(PopularityLearner):
    def scorer(self) -> Scorer:
        catalogue, stats = self.task.catalogue, self.task.stats
        target = catalogue.target
        source = catalogue.names.index(target.member_entity or target.name)
        if not catalogue.entities[source].has("vector"):
            source = 0
        if not catalogue.entities[source].has("vector"):
            raise InputError(f"`content_knn` needs a `vector` column on `{target.name}` or on its members")
        own = unit_vectors(catalogue.entities[source])
        images = np.zeros((catalogue.size, own.shape[1]), np.float32)
        images[catalogue.first_numbers[source] : catalogue.first_numbers[source + 1]] = own
        released = np.flatnonzero(target.available & (target.created <= stats.last_time))
        newest = released[np.argsort(-stats.release_times(catalogue)[released], kind="stable")[:NEWEST]] + 1
        parts = membership(catalogue) if source else sparse.identity(catalogue.size, np.float32, "csr")
        return ContentKnnScorer(self.shares(), self.related.vectors(), images, newest, normalize(parts[newest], "l1"))
