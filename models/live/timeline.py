"""The events that count towards trends, in order of time.

A user counts once per item and day, and for the first `ITEMS_PER_DAY` items of a day. So nobody can own a trend, and
an event that arrives twice counts once. The rule looks only backwards, so the timeline
follows from the set of events alone, in whatever order and batches they came.

Events are the columns of one int64 array, [ROWS, events], whose rows are named below.
"""

import numpy as np

from afra.schemas.sequences import DAY

ITEMS_PER_DAY = 50
VISIT_GAP = 1_800  # the seconds without an event that end a visit
CONTEXT_COLUMNS = 2  # the config's first ones
NONE = -1  # in place of an item's code

ORDER = 0  # the time, above some bits that break ties
USER = 1  # a code, as are the next two
ITEM = 2
PREVIOUS = 3  # the item of the user's event before, in the same visit and day
CONTEXT = 4  # a hash per column, with 0 for no value
ROWS = CONTEXT + CONTEXT_COLUMNS
USER_ROWS, ITEM_ROWS = slice(USER, ITEM), slice(ITEM, CONTEXT)

# Events of one second are ordered by a hash of their item. Those of one item too are tied, and lie in any order, so no
# window parts them. The user's id has no say, so that a service may put a pseudonym in its place.
_TIE_BITS = 29
_TIE_MASK = (1 << _TIE_BITS) - 1
_LATEST_TIME = 2 ** (63 - _TIE_BITS) - 1


def as_events(
    time: np.ndarray, user: np.ndarray, item: np.ndarray, item_hash: np.ndarray, context: list[np.ndarray]
) -> np.ndarray:
    """[ROWS, events], not yet counted."""
    events = np.zeros((ROWS, len(time)), np.int64)
    events[ORDER] = np.clip(time, -_LATEST_TIME, _LATEST_TIME) << _TIE_BITS | item_hash & _TIE_MASK
    events[USER], events[ITEM] = user, item
    for column, values in enumerate(context):
        events[CONTEXT + column] = values
    return events


def seconds(order: np.ndarray) -> np.ndarray:
    return order >> _TIE_BITS


def tie_breaker(order: np.ndarray) -> np.ndarray:
    """From 0 to 1, by the event's item."""
    return (order & _TIE_MASK) / _TIE_MASK


def latest(events: np.ndarray, most: int) -> np.ndarray:
    """The last of the sorted events, without any that is tied with one left out, unless nothing else would remain."""
    order = events[ORDER]
    if len(order) <= most:
        return events
    start = order.searchsorted(order[-most - 1], side="right")
    return events[:, start if start < len(order) else -most :]


def count_before(events: np.ndarray, time: int) -> int:
    """How many of the sorted events are earlier than this second."""
    return int(events[ORDER].searchsorted(max(min(time, _LATEST_TIME), -_LATEST_TIME) << _TIE_BITS))


def in_order(events: np.ndarray) -> np.ndarray:
    return events.take(events[ORDER].argsort(kind="stable"), axis=1)


def counted(events: np.ndarray) -> np.ndarray:
    """Those that count, each with the item before it. A user's events of a day must all be given together."""
    events = events.take(np.lexsort((events[ORDER], events[USER])), axis=1)
    user, day = events[USER], seconds(events[ORDER]) // DAY
    opens_day = np.ones(len(user), bool)
    opens_day[1:] = (user[1:] != user[:-1]) | (day[1:] != day[:-1])
    user_day = np.cumsum(opens_day)

    first_times = np.sort(np.unique(user_day << 32 | events[ITEM], return_index=True)[1])
    user_day = user_day[first_times]
    place_in_day = np.arange(len(user_day)) - user_day.searchsorted(user_day)
    allowed = place_in_day < ITEMS_PER_DAY
    events, place_in_day = events.take(first_times[allowed], axis=1), place_in_day[allowed]

    continues = (place_in_day > 0) & (np.diff(seconds(events[ORDER]), prepend=0) < VISIT_GAP)
    events[PREVIOUS] = np.where(continues, np.roll(events[ITEM], 1), NONE)
    return events


class Timeline:
    """Keeps at least the latest `capacity` counted events. Adding one costs little unless it is late."""

    def __init__(self, events: np.ndarray, capacity: int) -> None:
        """`events` are counted and in order."""
        self._capacity, self._buffer, self._size = capacity, events, events.shape[1]

    @property
    def events(self) -> np.ndarray:
        return self._buffer[:, : self._size]

    def add(self, new: np.ndarray, users: int) -> None:
        """Counts the new events' users again, from the start of the day, and rewrites what is not older than them."""
        events, earliest = self.events, int(seconds(new[ORDER].min()))
        day_start = max(count_before(events, earliest // DAY * DAY), self._size - self._capacity)
        is_theirs = np.zeros(users, bool)
        is_theirs[new[USER]] = True
        theirs = day_start + np.flatnonzero(is_theirs.take(events[USER, day_start:]))
        recounted = counted(np.concatenate([events.take(theirs, axis=1), new], axis=1))
        recounted = recounted.compress(seconds(recounted[ORDER]) >= earliest, axis=1)

        unchanged = count_before(events, earliest)
        others = np.ones(self._size - unchanged, bool)
        others[theirs[theirs >= unchanged] - unchanged] = False
        tail = np.concatenate([events[:, unchanged:].compress(others, axis=1), recounted], axis=1)
        self._replace_from(unchanged, in_order(tail))

    def forget(self, user: int) -> None:
        self._replace_from(0, self.events.compress(self.events[USER] != user, axis=1))

    def _replace_from(self, start: int, tail: np.ndarray) -> None:
        if start + tail.shape[1] > self._buffer.shape[1]:
            tail = np.concatenate([self._buffer[:, :start], tail], axis=1)[:, -self._capacity :]
            self._buffer, start = np.zeros((ROWS, self._capacity + self._capacity // 4), np.int64), 0
        self._size = start + tail.shape[1]
        self._buffer[:, start : self._size] = tail
