"""Migrates a model of format 1, which stored a network's weights by position and its settings under other names."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from upath import UPath

from afra.models.features.keys import State, item_keys, remap_rows
from afra.models.features.members import membership
from afra.schemas.catalogue import Catalogue
from afra.schemas.model_card import EMBEDDINGS, ModelCard

# The order of a transformer's parts. Within each, and in the LTR network, the order is today's.
_PARTS = (
    "items/",
    "encoder/start",
    "encoder/scale",
    *(f"encoder/event_inputs/{name}/" for name in ("action", "position", "gap", "recency")),
    *(f"encoder/query_inputs/{name}/" for name in ("period", "weekday", "item_age", "context")),
    "encoder/prefix/",
    "encoder/attention/",
    "encoder/feed_forward/",
    "",
)


def migrate(state: State, model: UPath, catalogue: Catalogue) -> State:
    """All but the weights, whose names only the network knows: see `name_weights`."""
    parents = remap_rows(membership(catalogue).getnnz(axis=0), item_keys(catalogue), state["usage/keys"])
    state = state | {"usage/parents": parents, "usage/basket_size": np.array(1.0)}
    return _migrate_transformer(state, model) if "settings" in state else state


def name_weights(state: State, names: Iterable[str], prefix: str) -> State:
    """The state with its numbered weights, if it has any, under the `names` of today's network."""
    stored = sum(key.startswith("weight/") for key in state)
    ordered = sorted(names, key=lambda name: [name.startswith(part) for part in _PARTS].index(True))
    named = dict(state)
    for index, name in enumerate(ordered if stored == len(ordered) else ()):
        named[prefix + name] = state[f"weight/{index}"]
        if f"keys/{index}" in state:
            named[f"{prefix}{name}/keys"] = state[f"keys/{index}"]
    return named


def trained_for(card: ModelCard) -> dict[str, Any]:
    """As much of `trainer.trained_for` as the card tells."""
    known: dict[str, Any] = {"entities": card.entities, "context": card.context}
    if card.kind == "afra":
        known["seen"] = "drop" if card.settings["skip_seen"] else "keep"
    return known


def _migrate_transformer(state: State, model: UPath) -> State:
    settings = json.loads(state["settings"].item())
    weight = settings["succession_weight"]
    settings |= {"id_shrinkage": settings["id_doubt"], "transitions": weight > 0}
    settings["category_embedding"] |= settings["items"] == "summed"
    with (model / EMBEDDINGS).open("rb") as file:
        targets = state["usage/targets"][1 : 1 + pq.read_metadata(file).num_rows]
    state |= {
        "settings": np.array(json.dumps(settings)),
        "cart_action": np.array(""),
        "age/curve": state["curve"],
        "popularity/centre": 0.5 * np.log(targets + 2).mean(),
    }
    if weight > 0:
        # A re-ranker that is linear in the first feature of the transitions, which follows the network's score.
        state |= {f"transitions/{key}": state[key] for key in ("neighbours", "strengths")}
        state["reranker/linear/kernel"] = np.array([[0], [weight], [0], [0]], np.float32)
        shapes: dict[str, Any] = {
            "linear/bias": 1,
            "expand/kernel": (4, 1),
            "expand/bias": 1,
            "reduce/kernel": (1, 1),
            "action/rows": (0, 1),
        }
        state |= {f"reranker/{name}": np.zeros(shape, np.float32) for name, shape in shapes.items()}
        state |= {"reranker/lowest": np.full(4, -np.inf), "reranker/highest": np.full(4, np.inf)}
        state["reranker/action/rows/keys"] = np.zeros(0, np.uint64)
    return state
