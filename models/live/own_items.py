"""What a customer's latest events say about items. It goes by id, as an item may be newer than the model."""

import zlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from afra.schemas.catalogue import Catalogue

OWN_EVENTS = 200
NEVER = -1


def action_hash(action: str) -> int:
    """Stands for an action among the integers of `live_counts`; 0 for none. It is exact as a float32."""
    return zlib.crc32(action.encode()) >> 8


class OwnItems:
    def __init__(self, request: Mapping[str, Any], catalogue: Catalogue) -> None:
        """The request's history runs oldest first."""
        self._now, ids = request["now"], request.get("item_id") or []
        times = request.get("timestamp") or [self._now] * len(ids)
        start = max(len(ids) - OWN_EVENTS, 0)
        if catalogue.baskets and start:
            start = bisect_left(times, times[start], hi=start)
        actions = request.get("action") or [""] * len(ids)
        events = list(zip(times[start:], ids[start:], actions[start:], strict=True))
        if entities := request.get("entity"):
            target = catalogue.target.name
            events = [event for event, entity in zip(events, entities[start:], strict=True) if entity == target]
        if catalogue.baskets:
            events.sort()  # no list may depend on the order within a basket

        self._events = len(events)
        self._times_seen = Counter(item for _, item, _ in events)
        self._latest: dict[str, tuple[int, int, str]] = {}  # items since, time and action, latest first
        for time, item, action in reversed(events):
            if item not in self._latest:
                self._latest[item] = len(self._latest), time, action

    @property
    def ids(self) -> list[str]:
        """Distinct, latest first."""
        return list(self._latest)

    def totals(self) -> dict[str, int]:
        _, _, seconds, action = self._row(next(iter(self._latest), ""))
        return {
            "own_events": self._events,
            "own_items": len(self._latest),
            "own_seconds": seconds,
            "own_action": action,
        }

    def columns(self, ids: list[str]) -> dict[str, np.ndarray]:
        rows = np.tile(self._row(""), (len(ids), 1))
        if seen := [place for place, item in enumerate(ids) if item in self._latest]:
            rows[seen] = [self._row(ids[place]) for place in seen]
        return dict(zip(("own_events", "own_items_since", "own_seconds", "own_action"), rows.T, strict=True))

    def _row(self, item: str) -> tuple[int, int, int, int]:
        if item not in self._latest:
            return 0, NEVER, NEVER, 0
        items_since, time, action = self._latest[item]
        return self._times_seen[item], items_since, max(self._now - time, 0), action_hash(action)
