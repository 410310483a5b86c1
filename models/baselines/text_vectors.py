"""An entity's texts as dense vectors: a fixed random projection of TF-IDF weights, which keeps cosines roughly."""

import numpy as np
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from afra.models.features.item_features import MAX_VECTOR_WIDTH
from afra.models.features.keys import State
from afra.models.features.text import text_bags
from afra.schemas.catalogue import Items


def text_vectors(entity: Items, previous: State) -> tuple[np.ndarray, State]:
    """[items, MAX_VECTOR_WIDTH] of unit length, and the state that gives the same texts the same vectors later."""
    vectors = np.zeros((len(entity), MAX_VECTOR_WIDTH), np.float32)
    state: State = {}
    for seed, column in enumerate(entity.columns("text")):
        words_key, idf_key = f"text/{column}/words", f"text/{column}/idf"
        bags, words = text_bags(entity.text(column), previous.get(words_key))
        if len(words):
            idf = previous[idf_key] if idf_key in previous else TfidfTransformer().fit(bags).idf_
            directions = np.random.default_rng(seed).standard_normal((len(words), MAX_VECTOR_WIDTH), np.float32)
            vectors += normalize(bags @ (directions * idf[:, None].astype(np.float32)))
            state |= {words_key: words, idf_key: idf}
    return normalize(vectors, copy=False), state
