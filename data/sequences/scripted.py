"""Finds the events of crawlers and scripts, so that no handful of visitors can steer a model.

A visit is one user's events of one day, and its size is counted in baskets, so that a large order is one step. Each is
judged against the log's own habits up to that day, never against later ones, so no test event decides what is trained
on. A bucket is a random sample of the users, and is judged alone.

    flood      a visit many times the size of a heavy one
    loop       a long visit that keeps returning to the same few items
    fixation   one user's events on one item, from where they outweigh several whole customers
    swarm      strangers who all walk the same few items and nothing else, while nobody else's interest in those rises
"""

from dataclasses import dataclass

import numpy as np

from afra.data.sequences.columns import EventColumns, spread
from afra.data.sequences.split import TRAINING_FOLD
from afra.schemas.sequences import DAY

FLOOD_BASKETS, FLOOD_TIMES_HEAVY = 100, 5
LOOP_BASKETS, LOOP_ROUNDS, LOOP_TIMES_USUAL = 30, 5, 3
FIXATION_EVENTS, FIXATION_CUSTOMERS, FIXATION_SHARE = 30, 5, 0.003
SWARM_ITEMS = 10  # at most
SWARM_EVENTS, SWARM_SHARE = 15, 0.01  # on each of them: at least so many, and this share of the day's
SWARM_LEAK = 0.05  # real visitors wander off to other items more often than this
ENOUGH_VISITS = 100  # to know a log's habits by
_LARGEST_SIZE = 4096  # larger visits are counted as this large


def find_scripted(events: EventColumns, entities: int, leave_last: bool) -> np.ndarray:
    """[events] bool. The events are in order, and have their `fold`."""
    item = events["item"] * np.int32(entities) + events["entity"]
    if not leave_last:
        return _find(events["user"], item, events["basket"], -events["fold"])
    trained = events["fold"] == TRAINING_FOLD
    scripted = np.zeros(len(events), bool)
    if trained.any():
        columns = (events["user"], item, events["basket"], events["time"] // DAY)
        scripted[trained] = _find(*(column[trained] for column in columns))
    # Held-out events are judged as their user's last training event was.
    last = spread(np.maximum, np.where(trained, np.arange(len(events)), -1), events.changes("user"))
    return np.where(trained, scripted, (last >= 0) & scripted[last])


@dataclass
class _Visits:
    """One day's, with their events one after the other."""

    user: np.ndarray  # [visits]
    sizes: np.ndarray  # [visits] in events
    baskets: np.ndarray  # [visits]
    item: np.ndarray  # [events]

    def only(self, chosen: np.ndarray) -> "_Visits":
        if chosen.all():
            return self
        return _Visits(
            self.user[chosen], self.sizes[chosen], self.baskets[chosen], self.item[chosen.repeat(self.sizes)]
        )

    @property
    def visit(self) -> np.ndarray:
        """[events]"""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def distinct_items(self) -> np.ndarray:
        return np.bincount(np.unique(self.visit << 32 | self.item) >> 32, minlength=len(self.sizes))

    def histogram(self) -> np.ndarray:
        return np.bincount(np.minimum(self.baskets, _LARGEST_SIZE), minlength=_LARGEST_SIZE + 1)


def _find(user: np.ndarray, item: np.ndarray, basket: np.ndarray, day: np.ndarray) -> np.ndarray:
    day = day - day.min()
    scripted, habits = _fixations(user, item, day), _Habits(int(user.max()) + 1, int(item.max()) + 1)
    by_day = np.argsort(day.astype(np.min_scalar_type(day.max())), kind="stable")  # a radix sort, for so small a type
    for rows in np.split(by_day, np.unique(np.bincount(day).cumsum())[:-1]):
        users, baskets = user[rows], basket[rows]
        starts = np.flatnonzero(np.append(True, users[1:] != users[:-1]))
        ends = np.append(starts[1:], len(rows))
        today = _Visits(users[starts], ends - starts, baskets[ends - 1] - baskets[starts] + 1, item[rows])
        marked = habits.floods_and_loops(today)
        marked[~marked] = habits.swarm(today.only(~marked))
        if marked.any():
            scripted[rows[marked.repeat(today.sizes)]] = True
        habits.learn(today.only(~marked))
    return scripted


class _Habits:
    """What the unscripted visits of the days so far were like."""

    def __init__(self, users: int, items: int) -> None:
        self.days = self.visits = self.events = 0
        self.visit_sizes = np.zeros(_LARGEST_SIZE + 1, np.int64)  # a histogram, in baskets
        self.item_events = np.zeros(items, np.int64)
        self.known_user = np.zeros(users, bool)
        self._counter = np.zeros(items, np.int64)

    def learn(self, visits: _Visits) -> None:
        self.days += 1
        self.visits += len(visits.user)
        self.events += len(visits.item)
        self.visit_sizes += visits.histogram()
        np.add.at(self.item_events, visits.item, 1)
        self.known_user[visits.user] = True

    def floods_and_loops(self, visits: _Visits) -> np.ndarray:
        """[visits] bool"""
        if visits.baskets.max() < LOOP_BASKETS:
            return np.zeros(len(visits.user), bool)
        sizes = self.visit_sizes + (visits.histogram() if self.visits < ENOUGH_VISITS else 0)
        marked = visits.baskets > max(FLOOD_BASKETS, FLOOD_TIMES_HEAVY * _quantile(sizes, 0.99))
        long = visits.baskets >= max(LOOP_BASKETS, LOOP_TIMES_USUAL * _quantile(sizes, 0.5))
        marked[long] |= visits.baskets[long] >= LOOP_ROUNDS * visits.only(long).distinct_items()
        return marked

    def swarm(self, visits: _Visits) -> np.ndarray:
        """[visits] bool. Arrays of events hold a figure of each event's item."""
        nobody, item = np.zeros(len(visits.user), bool), visits.item
        if self.visits < ENOUGH_VISITS:
            return nobody
        counts = self._events_on(item, item)
        ordinary = self.item_events[item] * (2 * len(item) / self.events) + 3  # twice what its past share would give
        suspect = (counts >= max(SWARM_EVENTS, SWARM_SHARE * len(item))) & (counts > ordinary)
        while suspect.any():
            confined = ~self.known_user[visits.user] & (np.bincount(visits.visit, ~suspect) == 0)
            swarming = self._events_on(item, item[confined.repeat(visits.sizes)])
            still = suspect & (counts - swarming <= ordinary + SWARM_LEAK * swarming)
            if (still == suspect).all():
                break
            suspect = still
        if not 0 < len(np.unique(item[suspect])) <= SWARM_ITEMS or visits.baskets[confined].sum() < LOOP_BASKETS:
            return nobody
        # A shared link brings single clicks on one item. And with no usual trade left, it is the shop that changed.
        walks = (visits.only(confined).distinct_items() > 1) | (visits.baskets[confined] >= LOOP_ROUNDS)
        usual_trade = visits.sizes[~confined].sum() >= 0.1 * self.events / self.days
        return confined if usual_trade and walks.sum() > max(2, len(walks) / 2) else nobody

    def _events_on(self, items: np.ndarray, events: np.ndarray) -> np.ndarray:
        """How often each of `items` is among `events`, at a cost that does not grow with the catalogue."""
        np.add.at(self._counter, events, 1)
        counts = self._counter[items]
        self._counter[events] = 0
        return counts


def _fixations(user: np.ndarray, item: np.ndarray, day: np.ndarray) -> np.ndarray:
    """[events] bool"""
    found = np.zeros(len(user), bool)
    if np.bincount(user).max() <= FIXATION_EVENTS:
        return found
    # Counting pairs by a few bits of a hash rules out nearly all of them without a sort.
    slot = (user.astype(np.uint32) * np.uint32(2_654_435_761) + item.astype(np.uint32)) & np.uint32(2**18 - 1)
    rows = np.flatnonzero((np.bincount(slot) > FIXATION_EVENTS)[slot])
    pairs = user[rows].astype(np.int64) << 32 | item[rows]
    by_pair = np.argsort(pairs, kind="stable")
    rows, pairs = rows[by_pair], pairs[by_pair]
    repeats = np.arange(len(rows)) - np.searchsorted(pairs, pairs)
    events = np.bincount(day).cumsum()  # by the end of each day
    users = np.bincount(day[np.append(True, user[1:] != user[:-1])], minlength=len(events)).cumsum()
    most = np.maximum(FIXATION_EVENTS, events * np.maximum(FIXATION_CUSTOMERS / users, FIXATION_SHARE))
    found[rows] = repeats >= most[day[rows]]
    return found


def _quantile(histogram: np.ndarray, share: float) -> float:
    """Rounded down, so that the largest of a few visits is not its own measure."""
    size = np.searchsorted(histogram.cumsum(), int(share * (histogram.sum() - 1)), side="right")
    return float(size) if size < _LARGEST_SIZE else np.inf
