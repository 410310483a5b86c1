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
import pyarrow as pa

from afra.data.sequences.columns import EventColumns, spread
from afra.data.sequences.split import TRAINING_FOLD
from afra.schemas.sequences import DAY

FLOOD_BASKETS, FLOOD_TIMES_HEAVY = 100, 5
LOOP_BASKETS, LOOP_ROUNDS, LOOP_TIMES_USUAL = 30, 5, 3
FIXATION_EVENTS, FIXATION_CUSTOMERS, FIXATION_SHARE = 30, 5, 0.003
SWARM_ITEMS = 12  # at most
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
    """Visit v is the `sizes[v]` events from `starts[v]` on."""

    starts: np.ndarray
    sizes: np.ndarray
    baskets: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> "_Visits":
        return _Visits(self.starts[chosen], self.sizes[chosen], self.baskets[chosen])

    def events(self) -> tuple[np.ndarray, np.ndarray]:
        """The index of each event of these visits, and of its visit."""
        visit = np.repeat(np.arange(len(self.sizes)), self.sizes)
        return np.arange(len(visit)) + (self.starts - np.cumsum(self.sizes) + self.sizes)[visit], visit


def _find(user: np.ndarray, item: np.ndarray, basket: np.ndarray, day: np.ndarray) -> np.ndarray:
    starts = np.flatnonzero(np.append(True, (user[1:] != user[:-1]) | (day[1:] != day[:-1])))
    sizes = np.diff(starts, append=len(user))
    visits = _Visits(starts, sizes, basket[starts + sizes - 1] - basket[starts] + 1)
    by_day = np.argsort(day[starts], kind="stable")
    scripted, habits = _fixations(user, item, day), _Habits(int(user.max()) + 1, int(item.max()) + 1)
    for chosen in np.split(by_day, np.flatnonzero(np.diff(day[starts][by_day])) + 1):
        today = visits[chosen]
        marked = habits.floods_and_loops(today, item)
        marked[~marked] = habits.swarm(today[~marked], user, item)
        if marked.any():
            scripted[today[marked].events()[0]] = True
        habits.learn(today[~marked], user, item)
    return scripted


class _Habits:
    """What the unscripted visits of the days so far were like."""

    def __init__(self, users: int, items: int) -> None:
        self.days = self.events = 0
        self.visit_sizes = np.zeros(_LARGEST_SIZE + 1, np.int64)  # a histogram, in baskets
        self.item_events = np.zeros(items, np.int64)
        self.known_user = np.zeros(users, bool)

    def learn(self, visits: _Visits, user: np.ndarray, item: np.ndarray) -> None:
        self.days += 1
        self.events += int(visits.sizes.sum())
        self.visit_sizes += _histogram(visits)
        np.add.at(self.item_events, item[visits.events()[0]], 1)
        self.known_user[user[visits.starts]] = True

    def floods_and_loops(self, visits: _Visits, item: np.ndarray) -> np.ndarray:
        """[visits] bool"""
        if visits.baskets.max() < LOOP_BASKETS:
            return np.zeros(len(visits.sizes), bool)
        too_few = self.visit_sizes.sum() < ENOUGH_VISITS
        sizes = self.visit_sizes + (_histogram(visits) if too_few else 0)
        marked = visits.baskets > max(FLOOD_BASKETS, FLOOD_TIMES_HEAVY * _quantile(sizes, 0.99))
        long = np.flatnonzero(visits.baskets >= max(LOOP_BASKETS, LOOP_TIMES_USUAL * _quantile(sizes, 0.5)))
        marked[long] |= visits.baskets[long] >= LOOP_ROUNDS * _distinct_items(visits[long], item)
        return marked

    def swarm(self, visits: _Visits, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """[visits] bool"""
        nobody = np.zeros(len(visits.sizes), bool)
        stranger = ~self.known_user[user[visits.starts]]
        if self.visit_sizes.sum() < ENOUGH_VISITS or visits.sizes[stranger].sum() < SWARM_EVENTS:
            return nobody
        rows, visit = visits.events()
        encoded = pa.array(item[rows]).dictionary_encode()
        code = encoded.indices.to_numpy()
        counts = np.bincount(code)
        ordinary = 2 * self.item_events[encoded.dictionary.to_numpy()] * len(rows) / self.events + 3
        suspect = (counts >= max(SWARM_EVENTS, SWARM_SHARE * len(rows))) & (counts > ordinary)
        while suspect.any():
            confined = stranger & (np.bincount(visit, ~suspect[code]) == 0)
            swarming = np.bincount(code, confined[visit])
            still = suspect & (counts - swarming <= ordinary + SWARM_LEAK * swarming)
            if (still == suspect).all():
                break
            suspect = still
        if not 0 < suspect.sum() <= SWARM_ITEMS or visits.baskets[confined].sum() < LOOP_BASKETS:
            return nobody
        # A shared link brings single clicks on one item. And with no usual trade left, it is the shop that changed.
        walks = (_distinct_items(visits[confined], item) > 1) | (visits.baskets[confined] >= LOOP_ROUNDS)
        usual_trade = visits.sizes[~confined].sum() >= 0.1 * self.events / self.days
        return confined if usual_trade and walks.sum() > max(2, len(walks) / 2) else nobody


def _fixations(user: np.ndarray, item: np.ndarray, day: np.ndarray) -> np.ndarray:
    pair = user.astype(np.int64) * (int(item.max()) + 1) + item
    slot = pair % 1_048_573  # counting by remainder rules out nearly every pair without a sort
    rows = np.flatnonzero(np.bincount(slot)[slot] > FIXATION_EVENTS)
    rows = rows[np.argsort(pair[rows], kind="stable")]
    repeats = np.arange(len(rows)) - np.searchsorted(pair[rows], pair[rows])
    day = day - day.min()
    events = np.bincount(day).cumsum()
    users = np.bincount(day[np.diff(user, prepend=-1) > 0], minlength=len(events)).cumsum()
    most = np.maximum(FIXATION_EVENTS, events * np.maximum(FIXATION_CUSTOMERS / users, FIXATION_SHARE))
    found = np.zeros(len(user), bool)
    found[rows] = repeats >= most[day[rows]]
    return found


def _histogram(visits: _Visits) -> np.ndarray:
    return np.bincount(np.minimum(visits.baskets, _LARGEST_SIZE), minlength=_LARGEST_SIZE + 1)


def _quantile(histogram: np.ndarray, share: float) -> float:
    """Rounded down, so that the largest of a few visits is not its own measure."""
    size = np.searchsorted(histogram.cumsum(), int(share * (histogram.sum() - 1)), side="right")
    return float(size) if size < _LARGEST_SIZE else np.inf


def _distinct_items(visits: _Visits, item: np.ndarray) -> np.ndarray:
    rows, visit = visits.events()
    return np.bincount(np.unique(visit << 32 | item[rows]) >> 32, minlength=len(visits.sizes))
