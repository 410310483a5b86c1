"""Vectors for `similar_to`, for the kinds that learn no embeddings: random sketches of co-browsing and of features."""

import numpy as np
import scipy.sparse as sparse
from sklearn.preprocessing import normalize

from afra.models.features.item_features import ItemFeatures
from afra.models.features.keys import State, remap_rows
from afra.models.features.training_data import TrainingData
from afra.models.learner import Task
from afra.schemas.sequences import Sequences


def user_items(chunk: Sequences, size: int) -> sparse.csr_matrix:
    """[users, item numbers]: 1 where the user has an event on the item."""
    matrix = sparse.csr_matrix((np.ones(len(chunk), np.float32), (chunk.user, chunk.item)), (len(chunk.lengths), size))
    matrix.data[:] = 1
    return matrix


class Relatedness:
    def __init__(self, task: Task, previous: State | None) -> None:
        self._task = task
        self._width = 32 if task.catalogue.size < 200_000 else 8
        self._browsed = np.zeros((task.catalogue.size, self._width), np.float32)
        if previous:
            self._browsed = remap_rows(previous["browsed"], previous["usage/keys"], task.stats.keys)

    def fit(self, log: TrainingData) -> None:
        # Rare items say more about a user than those that everybody sees.
        signs = (
            self._random(self._task.catalogue.size) / np.sqrt(self._task.stats.events + 1, dtype=np.float32)[:, None]
        )
        browsed = np.zeros_like(signs)
        for chunk in log.chunks():
            matrix = normalize(user_items(chunk, len(signs)))
            browsed += matrix.T @ (matrix @ signs)
        self._browsed = normalize(browsed).astype(np.float16)

    def state(self) -> State:
        return {"browsed": self._browsed}

    def vectors(self) -> np.ndarray:
        bags = ItemFeatures.build(self._task.catalogue, self._task.stats, ids="featureless", vectors=False).bags
        described = normalize(bags @ self._random(bags.shape[1]))
        return np.concatenate([self._browsed, described], axis=1, dtype=np.float16)

    def _random(self, rows: int) -> np.ndarray:
        return np.random.default_rng(0).standard_normal((rows, self._width), np.float32)
