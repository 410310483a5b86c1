"""Vectors for `similar_to`, for the kinds that learn no embeddings.

They are random projections, which keep cosines roughly (Johnson and Lindenstrauss, 1984), of two sparse vectors per
item: the items browsed together with it, and its feature values.
"""

from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sparse
from sklearn.preprocessing import normalize

from afra.models.baselines.actions import positive_events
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
        self._task, self._previous = task, previous or {}
        self._browsed = np.zeros((task.catalogue.size, 32 if task.catalogue.size < 200_000 else 8), np.float32)
        if previous:
            self._browsed = remap_rows(previous["browsed"], previous["usage/keys"], task.stats.keys)

    def fit(self, log: TrainingData) -> None:
        catalogue = self._task.catalogue
        # Rare items say more about a user than those that everybody sees.
        signs = self._random(catalogue.size) / np.sqrt(self._task.stats.events + 1, dtype=np.float32)[:, None]
        browsed = np.zeros_like(signs)
        for chunk in log.chunks():
            if len(chunk := positive_events(chunk, catalogue)):
                matrix = normalize(user_items(chunk, len(signs)))
                browsed += matrix.T @ (matrix @ signs)
        self._browsed = normalize(browsed).astype(np.float16)

    def state(self) -> State:
        encodings = {f"related/{key}": values for key, values in self._features.encodings.items()}
        return {"browsed": self._browsed, "related/tokens": self._tokens, **encodings}

    def vectors(self) -> np.ndarray:
        """[item numbers, width]"""
        directions = self._random(len(self._tokens))[pd.Index(self._tokens).get_indexer(self._features.keys)]
        return np.concatenate([self._browsed, normalize(self._features.bags @ directions)], axis=1, dtype=np.float16)

    @cached_property
    def _features(self) -> ItemFeatures:
        encodings = {key.removeprefix("related/"): rows for key, rows in self._previous.items() if "related/" in key}
        return ItemFeatures.build(self._task.catalogue, self._task.stats, encodings, ids="featureless", vectors=False)

    @cached_property
    def _tokens(self) -> np.ndarray:
        """The features' keys. Those of an earlier model come first, so that a refresh leaves their directions alone."""
        earlier = self._previous.get("related/tokens", np.zeros(0, np.uint64))
        return pd.unique(np.concatenate([earlier, self._features.keys]))

    def _random(self, rows: int) -> np.ndarray:
        return np.random.default_rng(0).standard_normal((rows, self._browsed.shape[1]), np.float32)
