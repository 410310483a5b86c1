"""Takes events in, and gives a request's live fields. Training, the Evaluator and the service all use this class."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from afra.models.live import timeline
from afra.models.live.own_items import OwnItems
from afra.models.live.signals import LONGEST, Customer, signals
from afra.models.live.timeline import CONTEXT_COLUMNS, ITEM_ROWS, NONE, ROWS, Timeline
from afra.schemas.catalogue import Catalogue
from afra.schemas.live import COLUMNS, LIVE_COUNTS, LIVE_ITEMS, TOTALS
from afra.schemas.sequences import Sequences

CAPACITY = 131_072  # events
OWN_CANDIDATES = 20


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
        self._ids: list[str] = []  # by code
        self._codes: dict[str, int] = {}

    @staticmethod
    def from_log(
        catalogue: Catalogue, blocks: Iterable[Sequences], capacity: int = CAPACITY, since: int | None = None
    ) -> LiveCounts:
        """Knows the latest `capacity` events of these records. With `since`: those before it, and all that follow."""
        counts = LiveCounts(catalogue, capacity)
        if catalogue.timed:
            events = _latest(counts._counted_blocks(blocks), capacity, since)
            counts._timeline = Timeline(events, capacity)
            counts._renumber(catalogue.target.ids.take(_recode(events)).to_pylist())
        return counts

    def add(self, events: Sequence[Mapping[str, Any]]) -> None:
        """Each has `user_id`, `item_id` and `timestamp`, and perhaps `entity`, `action` and context columns."""
        target, negative = self._catalogue.target.name, self._catalogue.negative_actions
        events = [e for e in events if (e.get("entity") or target) == target and e.get("action") not in negative]
        if not events:
            return
        ids = [event["item_id"] for event in events]
        time = np.array([event["timestamp"] for event in events], np.int64)
        user = _hashes(event["user_id"] for event in events)
        context = [_hashes(event.get(column) for event in events) for column in self._context]
        with self._lock:
            for item in ids:
                if item not in self._codes:
                    self._codes[item] = len(self._ids)
                    self._ids.append(item)
            codes = np.array([self._codes[item] for item in ids])
            self._timeline.add(timeline.as_events(time, user, codes, _hashes(ids), context))
            if len(self._ids) > 2 * self._capacity:
                self._renumber([self._ids[code] for code in _recode(self._timeline.events)])

    def forget(self, user_id: str) -> None:
        with self._lock:
            self._timeline.forget(_hash(user_id))

    def fields(self, request: Mapping[str, Any], own_second: bool = False) -> dict[str, list]:
        """The live fields for a request that has `now`, and whose history runs oldest first.

        They count the events before that second. A service passes `own_second`, as all that it holds has happened.
        """
        values = self.values(request, own_second)
        return values.fields() if values else {}

    def values(self, request: Mapping[str, Any], own_second: bool = False) -> LiveValues | None:
        """The same as arrays, or None when no event came before."""
        now, own = request["now"], OwnItems(request, self._catalogue)
        own_ids = own.ids[:OWN_CANDIDATES]
        context = [_hash(request.get(column)) for column in self._context] + [0] * CONTEXT_COLUMNS
        with self._lock:
            events, known = self._timeline.events, len(self._ids)
            end = timeline.count_before(events, now + own_second)
            if not end:
                return None
            own_codes = [self._codes.get(item, spare) for spare, item in enumerate(own_ids, known)]
            window = events[:, max(end - LONGEST, 0) : end]
            found = signals(window, now, Customer(own_codes, context), known + len(own_ids))
            ids = own_ids + [self._ids[code] for code in found.candidates[len(own_ids) :].tolist()]
        totals, columns = found.totals | own.totals(), found.columns | own.columns(ids)
        rows = np.array([columns[name] for name in COLUMNS]).T
        return LiveValues(ids, np.array([totals[name] for name in TOTALS]), rows)

    def first_complete_second(self) -> int:
        """From when on a request's windows lack nothing that the log held."""
        order = self._timeline.events[timeline.ORDER]
        if len(order) < self._capacity:
            return np.iinfo(np.int64).min
        return int(timeline.seconds(order[min(LONGEST, len(order) - 1)])) + 1

    def _renumber(self, ids: list[str]) -> None:
        self._ids, self._codes = ids, {item: code for code, item in enumerate(ids)}

    def _counted_blocks(self, blocks: Iterable[Sequences]) -> Iterator[np.ndarray]:
        """An item's code is its row in the catalogue here."""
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


def _recode(events: np.ndarray) -> np.ndarray:
    """Numbers the events' items from 0, in place, and returns the code that each had."""
    items = events[ITEM_ROWS]
    used = np.flatnonzero(np.bincount(items[items != NONE]))
    new_code = np.full(used.max(initial=0) + 2, NONE)
    new_code[used] = np.arange(len(used))
    items[:] = new_code[items]
    return used


def _hash(text: str | None) -> int:
    """The same in every process, and 0 for no value."""
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little", signed=True) if text else 0


def _hashes(texts: Iterable[str | None]) -> np.ndarray:
    return np.fromiter(map(_hash, texts), np.int64)
