"""What a customer's latest events say about items. It goes by id, as an item may be newer than the model."""

import zlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from afra.schemas.catalogue import Catalogue
from afra.schemas.live import NEVER

OWN_EVENTS = 200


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
        self.ids = list(self._latest)  # distinct, latest first
        _, _, self.seconds, self._last_action = self._row(self.ids[0] if events else "")

    def totals(self) -> list[int]:
        """The last of `schemas.live.TOTALS`."""
        return [self._events, len(self.ids), self.seconds, self._last_action]

    def columns(self, ids: list[str]) -> np.ndarray:
        """[columns, ids]: the last of `schemas.live.COLUMNS`."""
        rows = np.tile(self._row(""), (len(ids), 1))
        if seen := [place for place, item in enumerate(ids) if item in self._latest]:
            rows[seen] = [self._row(ids[place]) for place in seen]
        return rows.T

    def _row(self, item: str) -> tuple[int, int, int, int]:
        if item not in self._latest:
            return 0, NEVER, NEVER, 0
        items_since, time, action = self._latest[item]
        return self._times_seen[item], items_since, max(self._now - time, 0), action_hash(action)
