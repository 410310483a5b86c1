"""What the store holds about a user or a session, and the history that it makes together with the run's log."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import msgspec

from afra.data.sequences.handed import SAME_MOMENT
from afra.data.sequences.negatives import RETURN
from afra.schemas.catalogue import NO_TIME
from afra.schemas.request import MAX_HISTORY
from afra.schemas.sequences import DAY
from afra.serving.service import journal
from afra.serving.service.journal import Event
from afra.serving.service.run_log import RunLog, Step
from afra.serving.service.stores.store import Change, Fact, Store
from afra.storage.handover import session_key, user_key

MAX_SESSIONS = 20  # of a user, whose events from before logging in are read
RETRY_SECONDS = 30  # within which an event without a time is taken for a retry of the same one
BASKET_EVENTS = 1_000  # how far back the start of a basket is looked for
SHOWN_ITEMS = 10  # the top of a list, which is all that most people see
SHOWN_LISTS = 50
SHOWN_DAYS = 7
VISIT_SECONDS = 1_800

# The first letter of a store key; the rest is the user's or session's key. Beside each, what its facts hold.
_EVENTS = "e"  # time, item id, entity, action, basket
_SESSIONS = "s"  # day, the key of a session in which this user logged in
_OWNERS = "o"  # day, the key of a user who logged in during this session
_SHOWN = "l"  # the end of a half hour, item ids
_FORGOTTEN = "f"  # the time up to which the run's log is ignored
_KINDS = (_EVENTS, _SESSIONS, _OWNERS, _SHOWN, _FORGOTTEN)

_StoredEvent = tuple[int, str, str, str, str]
_time = itemgetter(0)


class _Record(NamedTuple):
    """In the order of _KINDS, each newest first."""

    events: Sequence[_StoredEvent] = ()
    sessions: Sequence[tuple[int, str]] = ()
    owners: Sequence[tuple[int, str]] = ()
    shown: Sequence[tuple[int, list[str]]] = ()
    forgotten: Sequence[tuple[int]] = ()


_decode_record = msgspec.json.Decoder(_Record).decode
_decode_events = msgspec.json.Decoder(list[list[_StoredEvent]]).decode


@dataclass(frozen=True)
class Customer:
    key: str  # under which lists are recorded
    history: list[Step]  # oldest first
    lists: Sequence[tuple[int, list[str]]]
    position: int  # of the journal, when this was read

    def passed_over(self, now: int) -> list[str]:
        """An item for each day of the last week on which it was shown, unless the customer has since acted on it.

        The last half hour is left out, so that a list stays as it is through a reload, and from replica to replica.
        """
        lists = [(time, items) for time, items in self.lists if now - SHOWN_DAYS * DAY < time <= now - VISIT_SECONDS]
        if not lists:
            return []
        last_acted = {item: time for time, item, _, _ in self.history}
        days = {
            (item, time // DAY)
            for time, items in lists
            for item in items
            if last_acted.get(item, NO_TIME) < time - VISIT_SECONDS
        }
        return sorted(item for item, _ in days)


class Customers:
    def __init__(self, store: Store) -> None:
        self._store = store

    def look_up(self, log: RunLog, user_id: str | None, session_id: str | None, now: int) -> Customer:
        """One of the ids may be None. The log's events after `now` are left out, so that it can be replayed."""
        session = session_key(session_id) if session_id else ""
        key = user_key(user_id) if user_id else session
        record, position = self._record(key)
        if len(owners := _linked(record.owners)) == 1:  # on a device that two have used, neither gets the other's
            key = owners[0]
            record, position = self._record(key)
        records = {key: record}
        for other in [*_linked(record.sessions)[:MAX_SESSIONS], session]:
            if other and other not in records:
                records[other] = self._record(other)[0]
        return Customer(key, _history(log, records, now), record.shown, position)

    def add(self, events: list[Event], stamped_by_clock: list[Event]) -> None:
        """Stores the events in one step. It may change their times."""
        self._recognise_retries(stamped_by_clock)
        self._align_baskets([event for event in events if event.basket and event.action != RETURN])
        facts = [_fact(_EVENTS, event.key, _stored(event)) for event in events]
        logins = {
            (event.timestamp - event.timestamp % DAY, event.key, event.session_id)
            for event in events
            if event.user_id and event.session_id
        }
        for day, user, session_id in logins:
            session = session_key(session_id)
            facts += [_fact(_SESSIONS, user, (day, session)), _fact(_OWNERS, session, (day, user))]
        self._store.write(Change(add=facts, limit=MAX_HISTORY, entry=journal.encode(journal.Events(events))))

    def record_list(self, key: str, items: list[str], now: int) -> None:
        fact = _fact(_SHOWN, key, (now - now % VISIT_SECONDS + VISIT_SECONDS, items[:SHOWN_ITEMS]))
        self._store.write(Change(add=[fact], limit=SHOWN_LISTS))

    def forget(self, user: str, until: int) -> None:
        """Leaves only a mark under the key, which hides what the runs' logs hold of the user and their sessions."""
        keys = [user, *_linked(self._record(user)[0].sessions)]
        change = Change(
            drop=[kind + key for key in keys for kind in _KINDS],
            add=[_fact(_FORGOTTEN, key, (until,)) for key in keys],
            lasting=True,
            entry=journal.encode(journal.Forgotten(keys, until)),
        )
        self._store.write(change)

    def _record(self, key: str) -> tuple[_Record, int]:
        facts, position = self._store.read([kind + key for kind in _KINDS], MAX_HISTORY)
        return _decode_record(facts), position

    def _latest_events(self, keys: Iterable[str], limit: int) -> dict[str, list[_StoredEvent]]:
        keys = list(keys)
        facts, _ = self._store.read([_EVENTS + key for key in keys], limit)
        return dict(zip(keys, _decode_events(facts), strict=True))

    def _recognise_retries(self, events: list[Event]) -> None:
        """Events that only repeat a user's latest ones of a moment ago take those times, and so count once."""
        if not events:
            return
        counts = Counter(event.key for event in events)
        latest = self._latest_events(counts, max(counts.values()))
        by_user = defaultdict(list)
        for event in events:
            if latest[event.key]:
                by_user[event.key].append(event)
        for key, own in by_user.items():
            since = own[0].timestamp - RETRY_SECONDS
            times = {stored[1:]: stored[0] for stored in latest[key][: len(own)] if stored[0] >= since}
            if all(_stored(event)[1:] in times for event in own):
                for event in own:
                    event.timestamp = times[_stored(event)[1:]]

    def _align_baskets(self, events: list[Event]) -> None:
        """A basket's events share one time: that of its stored events, or else the earliest in this call."""
        if not events:
            return
        times: dict[tuple[str, str | None], int] = {}
        for event in sorted(events, key=lambda event: -event.timestamp):
            times[event.key, event.basket] = event.timestamp
        for key, stored in self._latest_events({event.key for event in events}, BASKET_EVENTS).items():
            times |= {(key, basket): time for time, _, _, action, basket in stored if action != RETURN}
        for event in events:
            event.timestamp = times[event.key, event.basket]


def logged_customer(log: RunLog, key: str, now: int) -> Customer:
    """From the run's log alone, for a service that has no store."""
    return Customer(key, _history(log, {key: _Record()}, now), (), 0)


def _history(log: RunLog, records: dict[str, _Record], now: int) -> list[Step]:
    """An event counts once, whether it is in the log, in the store, or in both."""
    logged: list[Step] = []
    for key, record in records.items():
        logged += log.history(key, record.forgotten[0][0] if record.forgotten else int(NO_TIME), now)
    stored = dict.fromkeys(event[:4] for record in records.values() for event in reversed(record.events))
    if len(records) > 1:
        logged.sort(key=_time)
    if stored:
        logged = sorted(logged + _not_in(logged, list(stored), log), key=_time)
    return logged[-MAX_HISTORY:]


def _not_in(logged: list[Step], stored: list[Step], log: RunLog) -> list[Step]:
    """By ingestion's rule: the service's clock and the export's may differ by a few seconds."""
    earliest = log.as_logged(min(stored))[0] - SAME_MOMENT
    times = defaultdict(list)
    for step in logged[bisect_left(logged, earliest, key=_time) :]:
        times[step[1:]].append(step[0])

    def is_logged(step: Step) -> bool:
        return any(abs(step[0] - time) <= SAME_MOMENT for time in times.get(step[1:], ()))

    return [step for step in stored if not is_logged(log.as_logged(step))] if times else stored


def _stored(event: Event) -> _StoredEvent:
    return event.timestamp, event.item_id, event.entity, event.action or "", event.basket or ""


def _fact(kind: str, key: str, values: tuple) -> Fact:
    return kind + key, values[0], msgspec.json.encode(values).decode()


def _linked(links: Sequence[tuple[int, str]]) -> list[str]:
    return list(dict.fromkeys(key for _, key in links))
