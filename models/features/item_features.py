"""Each item as a weighted bag of tokens: its id, its feature values, and the mean of its members' bags.

An embedding is then one sparse product with a token table, whatever the entity. A column that two entities
both have shares its tokens, so a brand means the same on an article and on an outfit.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import numpy as np
import pyarrow as pa
import scipy.sparse as sparse
from sklearn.preprocessing import normalize

from afra.models.features.interaction_stats import InteractionStats
from afra.models.features.keys import State, keys_of
from afra.models.features.members import membership
from afra.models.features.text import text_bags
from afra.schemas.catalogue import Catalogue, Items

ID = "id"
BUCKETS = 16
MAX_VECTOR_WIDTH = 128
MAX_CONTEXT_IDS = 500_000  # of entities that are not recommended; rarer items are known by their features
_NOT_A_FEATURE = {"categorical": "label", "numeric": "number", "text": "unread"}


@dataclass(frozen=True)
class ItemFeatures:
    bags: sparse.csr_matrix  # [item numbers, tokens]
    keys: np.ndarray  # [tokens]
    mentions: np.ndarray  # [id tokens, which come first] how much there is to learn each from
    fields: list[str]  # "id", then the columns
    field_starts: np.ndarray  # each field's first token, and then the number of tokens
    vectors: np.ndarray  # [item numbers, any]
    encodings: State  # the numeric columns' bucket edges and the texts' vocabularies, which a later model keeps

    @property
    def token_field(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.fields), dtype=np.int32), np.diff(self.field_starts))

    @staticmethod
    def build(
        catalogue: Catalogue,
        stats: InteractionStats,
        previous: State | None = None,
        *,
        ids: Literal["all", "featureless"] = "all",
        columns: Collection[str] | None = None,
        members: bool = True,
        vectors: bool = True,
    ) -> ItemFeatures:
        """`columns` are names such as `categorical:brand`; by default all of them."""
        names = [name for name in feature_columns(catalogue) if columns is None or name in columns]
        encodings = {
            f"edges/{name}": _edges(catalogue, name, previous) for name in names if name.startswith("numeric:")
        }
        holds = membership(catalogue) if members else None
        mentions = _mentions(catalogue, stats, ids, members)
        named = np.flatnonzero(mentions)
        blocks = [(_indicator(named, np.arange(len(named)), (catalogue.size, len(named))), stats.keys[named])]
        for name in names:
            if name.startswith("text:"):
                block, encodings[f"words/{name}"] = _text_block(catalogue, name, previous)
                blocks.append((block, keys_of(name, encodings[f"words/{name}"].tolist())))
            else:
                blocks.append(_column_block(catalogue, name, encodings.get(f"edges/{name}")))
        bags = sparse.hstack([block for block, _ in blocks], format="csr", dtype=np.float32)
        dense = _vectors(catalogue) if vectors else np.zeros((catalogue.size, 0), np.float32)
        if holds is not None:
            mean = normalize(holds, "l1")
            bags, dense = _with_members(mean, bags), _with_members(mean, dense)
        starts = np.cumsum([0, *(len(keys) for _, keys in blocks)])
        keys = np.concatenate([keys for _, keys in blocks])
        return ItemFeatures(bags, keys, mentions[named], [ID, *names], starts, dense, encodings)


def feature_columns(catalogue: Catalogue) -> list[str]:
    """The columns that a model learns from, each once. The others serve the rules or the report."""
    names = (name for entity in catalogue.entities for name in entity.table.column_names)
    return [name for name in dict.fromkeys(names) if name.startswith(("categorical:", "numeric:", "text:"))]


def has_features(entity: Items) -> bool:
    return any(entity.columns(kind) for kind in _NOT_A_FEATURE)


def with_features(catalogue: Catalogue, columns: Collection[str]) -> Catalogue:
    """The catalogue in which only these columns are features. The others still serve the rules."""
    extra = [name for name in feature_columns(catalogue) if name not in columns]
    renamed = {name: _NOT_A_FEATURE[name.partition(":")[0]] + name[name.index(":") :] for name in extra}
    entities = [
        replace(
            entity, table=entity.table.rename_columns([renamed.get(name, name) for name in entity.table.column_names])
        )
        for entity in catalogue.entities
    ]
    return replace(catalogue, entities=tuple(entities)) if extra else catalogue


def _with_members(mean: sparse.csr_matrix, own: sparse.csr_matrix | np.ndarray) -> sparse.csr_matrix | np.ndarray:
    """Adds to each item's row the mean of its members' rows, to any depth."""
    reach, total = mean, own
    while reach.nnz:
        total, reach = total + reach @ own, reach @ mean
    return total


def _indicator(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), shape)


def _mentions(catalogue: Catalogue, stats: InteractionStats, ids: str, members: bool) -> np.ndarray:
    """Per item number; 0 for an item that gets no id token."""
    mentions = stats.events.astype(np.float64)
    if members:
        # A member that nobody clicked still links the items that hold it.
        mentions += np.maximum(stats.parents - 1, 0)
    if ids == "featureless":
        for entity, first in zip(catalogue.entities, catalogue.first_numbers, strict=False):
            if entity.member_entity or has_features(entity):
                mentions[first : first + len(entity)] = 0
    mentions[0] = 0
    others = mentions[catalogue.first_numbers[1] :]
    others[np.argsort(-others, kind="stable")[MAX_CONTEXT_IDS:]] = 0
    return mentions


def _column_block(catalogue: Catalogue, name: str, edges: np.ndarray | None) -> tuple[sparse.csr_matrix, np.ndarray]:
    column, tokens = name.partition(":")[2], dict[str, int]()
    items, codes = [], []
    for entity, first in zip(catalogue.entities, catalogue.first_numbers, strict=False):
        if not entity.has(name):
            continue
        if edges is None:
            values, lists = entity.categorical(column)
            owners, local = lists.owners, lists.codes
        else:
            numbers = entity.numeric(column)
            values, owners = [str(bucket) for bucket in range(len(edges) + 1)], np.flatnonzero(np.isfinite(numbers))
            local = np.searchsorted(edges, numbers[owners], side="right")
        items.append(owners + first)
        codes.append(np.array([tokens.setdefault(value, len(tokens)) for value in values], np.int32)[local])
    block = _indicator(np.concatenate(items), np.concatenate(codes), (catalogue.size, len(tokens)))
    return (normalize(block, "l1") if tokens else block), keys_of(name, tokens)


def _text_block(catalogue: Catalogue, name: str, previous: State | None) -> tuple[sparse.csr_matrix, np.ndarray]:
    texts = [pa.nulls(1, pa.string())]
    for entity in catalogue.entities:
        texts += entity.table[name].chunks if entity.has(name) else [pa.nulls(len(entity), pa.string())]
    return text_bags(pa.concat_arrays(texts), (previous or {}).get(f"words/{name}"))


def _edges(catalogue: Catalogue, name: str, previous: State | None) -> np.ndarray:
    if previous and f"edges/{name}" in previous:
        return previous[f"edges/{name}"]
    values = np.concatenate([entity.numeric(name.partition(":")[2]) for entity in catalogue.entities])
    values = values[np.isfinite(values)]
    return np.unique(np.quantile(values, np.arange(1, BUCKETS) / BUCKETS)) if len(values) else values


def unit_vectors(entity: Items) -> np.ndarray:
    vectors = np.nan_to_num(entity.vectors(), copy=False, posinf=0, neginf=0)
    if vectors.shape[1] > MAX_VECTOR_WIDTH:
        vectors = vectors @ _projection(vectors.shape[1])
    return normalize(vectors, copy=False) if vectors.size else vectors


@cache
def _projection(width: int) -> np.ndarray:
    """A fixed random projection keeps angles, and needs no state."""
    return np.random.default_rng(0).standard_normal((width, MAX_VECTOR_WIDTH), np.float32)


def _vectors(catalogue: Catalogue) -> np.ndarray:
    """Each entity's vectors get dimensions of their own, as they may come from different encoders."""
    parts = [
        (first, unit_vectors(entity))
        for entity, first in zip(catalogue.entities, catalogue.first_numbers, strict=False)
        if entity.has("vector")
    ]
    result, start = np.zeros((catalogue.size, sum(part.shape[1] for _, part in parts)), np.float32), 0
    for first, part in parts:
        result[first : first + len(part), start : start + part.shape[1]] = part
        start += part.shape[1]
    return result
