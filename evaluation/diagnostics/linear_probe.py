"""Linear probes (Alain and Bengio, 2016): how well a linear model predicts a column from the embeddings.

`embeddings` is [items, width] and the column is [items]. Each item is predicted by a model that was not fitted to it.
"""

import numpy as np
from scipy.stats import rankdata
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from afra.schemas.metrics import LinearProbe

FEWEST_ITEMS = 30


def probe_numbers(column: str, embeddings: np.ndarray, values: np.ndarray) -> LinearProbe | None:
    """Of the values' ranks, so that a few very high prices do not decide it."""
    known = np.isfinite(values)
    if known.sum() < FEWEST_ITEMS or np.ptp(values[known]) == 0:
        return None
    ranks = rankdata(values[known])
    explained = float(r2_score(ranks, _predict(embeddings[known], ranks)))
    return LinearProbe(column=column, measure="r2", value=explained, chance=0.0)


def probe_codes(column: str, embeddings: np.ndarray, codes: np.ndarray) -> LinearProbe | None:
    """Chance is the share of the commonest value."""
    _, labels, counts = np.unique(codes[codes >= 0], return_inverse=True, return_counts=True)
    if len(labels) < FEWEST_ITEMS or len(counts) < 2:
        return None
    guesses = _predict(embeddings[codes >= 0], np.eye(len(counts), dtype=np.float32)[labels]).argmax(axis=1)
    accuracy, chance = float((guesses == labels).mean()), float(counts.max() / len(labels))
    return LinearProbe(column=column, measure="accuracy", value=accuracy, chance=chance)


def _predict(embeddings: np.ndarray, targets: np.ndarray) -> np.ndarray:
    model = make_pipeline(StandardScaler(), RidgeCV(alphas=(1.0, 30.0, 1000.0)))
    return cross_val_predict(model, embeddings, targets, cv=KFold(5, shuffle=True, random_state=0))
