"""A log's events as the requests that were due just before each."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from afra.models.live.own_items import OWN_EVENTS
from afra.schemas.catalogue import Catalogue
from afra.schemas.request import MAX_HISTORY
from afra.schemas.sequences import Sequences


class CaseRequests:
    """Gives the request fields that `LiveCounts` reads, with no more of the history than it needs."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._ids = pa.chunked_array([entity.ids.cast(pa.large_string()) for entity in catalogue.entities])
        self._entities = np.array(catalogue.names, object)
        # The last entry is that of a missing value, whose code is -1.
        self._actions = np.array([*catalogue.actions.values, ""], object)
        self._context = {column: (*known.values, "") for column, known in catalogue.context.items()}

    def __call__(self, block: Sequences, events: np.ndarray) -> Iterator[dict[str, Any]]:
        """`block` has the records' codes."""
        ids = self._ids.take(self._catalogue.first_numbers[block.entity] - 1 + block.item).to_numpy()
        for event in events.tolist():
            end = block.basket_start[event]
            first = max(block.starts[block.user[event]], end - MAX_HISTORY)
            start = max(first, end - OWN_EVENTS)
            history = slice(first + block.time[first:start].searchsorted(block.time[start]), end)  # whole baskets
            context = zip(self._context.items(), block.context[event], strict=True)
            yield {
                "now": int(block.time[event]),
                "item_id": ids[history].tolist(),
                "timestamp": block.time[history].tolist(),
                "entity": self._entities[block.entity[history]].tolist(),
                "action": self._actions[block.action[history]].tolist(),
                **{column: values[code] for (column, values), code in context},
            }
