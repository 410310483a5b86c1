"""Stable keys for learned rows, so that what a model knows follows an item or a value into a changed catalogue."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from afra.schemas.catalogue import Catalogue

State = dict[str, np.ndarray]  # all that a model has learned


def keys_of(namespace: str, values: Iterable[str]) -> np.ndarray:
    texts = values if isinstance(values, np.ndarray) else np.array(list(values), dtype=object)
    salt = pd.util.hash_array(np.array([namespace], dtype=object))
    return pd.util.hash_array(texts, categorize=False) * np.uint64(3) + salt


def item_keys(catalogue: Catalogue) -> np.ndarray:
    """A key per item number."""
    keys = [keys_of(entity.name, entity.ids.to_numpy(zero_copy_only=False)) for entity in catalogue.entities]
    return np.concatenate([np.zeros(1, np.uint64), *keys])


def remap_rows(rows: np.ndarray, old_keys: np.ndarray, new_keys: np.ndarray, fill: float = 0) -> np.ndarray:
    """`rows`, which follow `old_keys`, rearranged to follow `new_keys`. A new key's row holds `fill`."""
    if np.array_equal(old_keys, new_keys):
        return rows
    found = pd.Index(old_keys).get_indexer(new_keys)
    result = np.full((len(new_keys), *rows.shape[1:]), fill, rows.dtype)
    result[found >= 0] = rows[found[found >= 0]]
    return result
