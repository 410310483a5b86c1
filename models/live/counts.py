"""Takes events in, and gives a request's live fields. Training, the Evaluator and the service all use this class."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from afra.models.live import timeline
from afra.models.live.codes import Codes, renumber
from afra.models.live.own_items import OwnItems
from afra.models.live.signals import LONGEST, OWN_CANDIDATES, Customer, signals
from afra.models.live.timeline import CONTEXT_COLUMNS, ITEM_ROWS, ROWS, USER, USER_ROWS, VISIT_GAP, Timeline
from afra.schemas.catalogue import Catalogue
from afra.schemas.live import LIVE_COUNTS, LIVE_ITEMS
from afra.schemas.sequences import Sequences

CAPACITY = 131_072  # events
COMPARED_ITEMS = 50  # the customer's latest, by which their neighbours are found


class LiveValues(NamedTuple):
    ids: list[str]
    totals: np.ndarray  # [TOTALS]
    rows: np.ndarray  # [ids, COLUMNS]

    def fields(self) -> dict[str, list]:
        return {LIVE_ITEMS: self.ids, LIVE_COUNTS: np.append(self.totals, self.rows).tolist()}


class LiveCounts:
    """Safe to share between threads. Memory is bounded by the capacity, however many users and items pass."""

    def __init__(self, catalogue: Catalogue, capacity: int = CAPACITY) -> None:
        self._catalogue, self._capacity, self._lock = catalogue, capacity, threading.Lock()
        self._context = list(catalogue.context)[:CONTEXT_COLUMNS]
        self._timeline = Timeline(np.zeros((ROWS, 0), np.int64), capacity)
        self._items: Codes[str] = Codes([])
        self._users: Codes[int] = Codes([])  # by the hash of the id

    @staticmethod
    def from_log(
        catalogue: Catalogue, blocks: Iterable[Sequences], capacity: int = CAPACITY, since: int | None = None
    ) -> LiveCounts:
        """Knows the latest `capacity` events of these records. With `since`: those before it, and all that follow."""
        counts = LiveCounts(catalogue, capacity)
        if catalogue.timed:
            events = _latest(counts._counted_blocks(blocks), capacity, since)
            user_hashes, events[USER] = np.unique(events[USER], return_inverse=True)
            counts._users = Codes(user_hashes.tolist())
            counts._items = Codes(catalogue.target.ids.take(renumber(events[ITEM_ROWS])).to_pylist())
            counts._timeline = Timeline(events, capacity)
        return counts

    def add(self, events: Sequence[Mapping[str, Any]]) -> None:
        """Each has `user_id`, `item_id` and `timestamp`, and perhaps `entity`, `action` and context columns."""
        target, negative = self._catalogue.target.name, self._catalogue.negative_actions
        events = [e for e in events if (e.get("entity") or target) == target and e.get("action") not in negative]
        if not events:
            return
        ids = [event["item_id"] for event in events]
        time = np.array([event["timestamp"] for event in events], np.int64)
        users = [_hash(event["user_id"]) for event in events]
        context = [_hashes(event.get(column) for event in events) for column in self._context]
        with self._lock:
            new = timeline.as_events(time, self._users.add(users), self._items.add(ids), _hashes(ids), context)
            self._timeline.add(new, len(self._users))
            for codes, rows in ((self._users, USER_ROWS), (self._items, ITEM_ROWS)):
                if len(codes) > 2 * self._capacity:
                    codes.keep_only(self._timeline.events[rows])

    def forget(self, user_id: str) -> None:
        with self._lock:
            if (code := self._users.find(_hash(user_id))) is not None:
                self._timeline.forget(code)

    def fields(self, request: Mapping[str, Any], own_second: bool = False) -> dict[str, list]:
        """The live fields for a request that has `now`, and whose history runs oldest first.

        They count the events before that second. A service passes `own_second`, as all that it holds has happened.
        """
        values = self.values(request, own_second)
        return values.fields() if values else {}

    def values(self, request: Mapping[str, Any], own_second: bool = False) -> LiveValues | None:
        """The same as arrays, or None when no event came before."""
        now, own = request["now"], OwnItems(request, self._catalogue)
        context = [*(_hash(request.get(column)) for column in self._context), *[0] * CONTEXT_COLUMNS][:CONTEXT_COLUMNS]
        with self._lock:
            events, items = self._timeline.events, self._items
            end = timeline.count_before(events, now + own_second)
            if not end:
                return None
            own_codes = items.find_or_spare(own.ids[:COMPARED_ITEMS])
            customer = Customer(own_codes, 0 <= own.seconds < VISIT_GAP, context)
            window = timeline.latest(events[:, :end], LONGEST)
            found = signals(window, now, customer, len(items) + COMPARED_ITEMS, len(self._users))
            ids = own.ids[:OWN_CANDIDATES]
            ids += items.keys(found.candidates[len(ids) :])
        return LiveValues(ids, np.append(found.totals, own.totals()), np.vstack([found.columns, own.columns(ids)]).T)

    def first_complete_second(self) -> int:
        """From when on a request's windows lack nothing that the log held."""
        order = self._timeline.events[timeline.ORDER]
        if len(order) < self._capacity:
            return np.iinfo(np.int64).min
        return int(timeline.seconds(order[min(LONGEST, len(order) - 1)])) + 1

    def _counted_blocks(self, blocks: Iterable[Sequences]) -> Iterator[np.ndarray]:
        """Here an item's code is its row in the catalogue, and a user's is the hash of their id."""
        catalogue = self._catalogue
        item_hashes = _hashes(catalogue.target.ids.to_pylist())
        # The last entry is that of a missing value, whose code is -1.
        context_hashes = [_hashes([*catalogue.context[column].values, None]) for column in self._context]
        negative = np.array([action in catalogue.negative_actions for action in (*catalogue.actions.values, None)])
        for block in blocks:
            block = block.where((block.entity == 0) & ~negative[block.action])
            user = _hashes(block.users.to_pylist())[block.user]
            context = [hashes[block.context[:, column]] for column, hashes in enumerate(context_hashes)]
            yield timeline.counted(timeline.as_events(block.time, user, block.item, item_hashes[block.item], context))


def _latest(parts: Iterable[np.ndarray], capacity: int, since: int | None) -> np.ndarray:
    def trimmed(parts: list[np.ndarray]) -> np.ndarray:
        events = timeline.in_order(np.concatenate(parts, axis=1))
        end = events.shape[1] if since is None else timeline.count_before(events, since)
        return events[:, max(end - capacity, 0) :].copy()

    kept, waiting = np.zeros((ROWS, 0), np.int64), []
    for part in parts:
        waiting.append(part)
        if sum(events.shape[1] for events in waiting) > max(capacity, kept.shape[1]) // 2:
            kept, waiting = trimmed([kept, *waiting]), []
    return trimmed([kept, *waiting])


def _hash(text: str | None) -> int:
    """The same in every process, and 0 for no value."""
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little", signed=True) if text else 0


def _hashes(texts: Iterable[str | None]) -> np.ndarray:
    return np.fromiter(map(_hash, texts), np.int64)
