"""Picks a request's live candidates, and counts what the latest events say about each.

Windows are measured in events, not in seconds. So they fit a shop of any size, and their cost is fixed.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from afra.models.live.timeline import CONTEXT, ITEM, NONE, ORDER, PREVIOUS, USER, seconds, tie_breaker
from afra.schemas.live import NEVER, UNIT, WINDOWS

CANDIDATES = 48  # from other users' events
OWN_CANDIDATES = 16
LONGEST = WINDOWS[-1]
NEIGHBOURS_WINDOW = 16_384
ALIKE_WINDOW = 8_192  # for the groups that hold a large part of all events
NOMINATING_WINDOW = 2_048
SHRINKAGE = 10  # events

# Events are counted in bands by how far back they lie, each band reaching 1.4 times as far as the one before.
_BAND_ENDS = np.round(2 ** np.arange(np.log2(WINDOWS[0]), np.log2(LONGEST) + 0.5, 0.5)).astype(int)
_WINDOW_BANDS = np.searchsorted(_BAND_ENDS, WINDOWS)
_BAND_MIDDLES = 0.85 * _BAND_ENDS
_RECENCY = (1_024 / (1_024 + _BAND_MIDDLES)) ** 2
_POPULAR_VOTE, _GROUP_VOTE = 1 / (64 + _BAND_MIDDLES), 1 / (2_048 + _BAND_MIDDLES)
_PLACES = CANDIDATES + OWN_CANDIDATES + 1  # the last one takes every other item


class Window:
    """The timeline's latest events, [ROWS, 1 to LONGEST], cut into bands. No cut parts tied events."""

    def __init__(self, events: np.ndarray) -> None:
        self.events, self.item, self.order = events, events[ITEM], events[ORDER]
        size = len(self.order)
        self.band_starts = self.order.searchsorted(self.order.take(np.maximum(size - _BAND_ENDS, 0)))
        self.band = np.empty(size, np.int16)  # of each event; 0 for the latest
        for band, (end, start) in enumerate(pairwise([size, *self.band_starts.tolist()])):
            self.band[start:end] = band

    def start_of(self, events: int) -> int:
        """Where the window of so many events starts."""
        return self.band_starts[_BAND_ENDS.searchsorted(events)]


class Customer(NamedTuple):
    own: list[int]  # the codes of their latest distinct items, latest first
    in_visit: bool
    context: list[int]  # a hash per column


class Group(NamedTuple):
    events: np.ndarray | slice  # of the window
    weights: np.ndarray | None = None


class Neighbours(NamedTuple):
    events: np.ndarray
    weights: np.ndarray  # whose mean is 1


class Signals(NamedTuple):
    """The leading part of each of `schemas.live.TOTALS` and `COLUMNS`, up to the customer's own."""

    candidates: np.ndarray  # codes, starting with the customer's own
    totals: np.ndarray
    columns: np.ndarray  # [columns, candidates]


def signals(events: np.ndarray, now: int, customer: Customer, items: int, users: int) -> Signals:
    """`events` are the timeline's latest. Their codes and the customer's are below `items` and `users`."""
    window = Window(events)
    last, before_last = (*customer.own, items, items)[:2]  # no event has the code `items`
    followers, earlier_followers = (np.flatnonzero(events[PREVIOUS] == item) for item in (last, before_last))
    neighbours = _neighbours(window, customer.own, items, users)
    # In the order of `schemas.live.GROUPS`.
    groups = [Group(followers), Group(earlier_followers), Group(*neighbours), *_alike(window, customer)]

    candidates = _candidates(window, followers, neighbours, customer.own[:OWN_CANDIDATES])
    place_of_code = np.full(items, _PLACES - 1, np.uint8)
    place_of_code[candidates] = np.arange(len(candidates))
    place = place_of_code.take(window.item)
    cell = (window.band * _PLACES + place).astype(np.intp)

    def by_band(group: Group) -> np.ndarray:
        return np.bincount(cell[group.events], group.weights, len(_BAND_ENDS) * _PLACES).reshape(-1, _PLACES)

    everyone = by_band(Group(slice(None)))  # [bands, places]
    popular = everyone.cumsum(axis=0)[_WINDOW_BANDS]
    shares = everyone / np.maximum(everyone.sum(axis=1, keepdims=True), 1)
    grouped = UNIT * np.array([by_band(group) for group in groups], float)  # [groups, bands, places]
    count, recent, expected = grouped.sum(axis=1), _RECENCY @ grouped, grouped.sum(axis=2) @ shares

    spans = now - seconds(window.order.take(window.band_starts[_WINDOW_BANDS]))
    totals = np.concatenate([popular.sum(axis=1), spans, count.sum(axis=1), recent.sum(axis=1)])
    columns = np.concatenate([popular, count, recent, expected, _ages(window.order, place, now)])
    return Signals(candidates, _rounded(totals), _rounded(columns[:, : len(candidates)]))


def _alike(window: Window, customer: Customer) -> list[Group]:
    """The events at the customer's stage of a visit, and those with their value in each context column."""
    latest = slice(window.start_of(ALIKE_WINDOW), None)
    groups = [Group(latest, (window.events[PREVIOUS, latest] != NONE) == customer.in_visit)]
    for row, value in enumerate(customer.context, CONTEXT):
        groups.append(Group(latest, window.events[row, latest] == value) if value else Group(slice(0)))
    return groups


def _neighbours(window: Window, own: list[int], items: int, users: int) -> Neighbours:
    """User-based nearest neighbours: events on other items, weighted by the square of their user's similarity.

    A shared item adds more to the similarity the rarer it is, and the later the customer had it.
    """
    rank_of_code = np.zeros(items, np.uint8)
    rank_of_code[own] = np.arange(1, len(own) + 1)
    rank, user = rank_of_code.take(window.item), window.events[USER]
    shared = np.flatnonzero(rank > 0)
    if not len(shared):
        return Neighbours(shared, np.zeros(0))
    shared_rank = rank.take(shared).astype(np.intp)
    worth = ((np.bincount(shared_rank)[1:] + SHRINKAGE) * np.arange(1, shared_rank.max() + 1)) ** -0.5
    similarity = np.bincount(user.take(shared), worth.take(shared_rank - 1), users)

    start = window.start_of(NEIGHBOURS_WINDOW)
    of_event = similarity.take(user[start:])
    events = np.flatnonzero((of_event > 0) & (rank[start:] == 0))
    weights = of_event.take(events) ** 2
    return Neighbours(start + events, weights * (len(events) / weights.sum()) if len(events) else weights)


def _candidates(window: Window, followers: np.ndarray, neighbours: Neighbours, own: list[int]) -> np.ndarray:
    """The latest events vote for their items, and so do the followers and neighbours. Later ones have larger votes."""
    start = window.start_of(NOMINATING_WINDOW)
    latest = slice(np.searchsorted(neighbours.events, start), None)
    voters, votes = [np.arange(start, len(window.item)), followers, neighbours.events[latest]], []
    ballots = ((_POPULAR_VOTE, 1.0), (_GROUP_VOTE, 1.0), (_GROUP_VOTE, neighbours.weights[latest]))
    for events, (by_band, weights) in zip(voters, ballots, strict=True):
        vote = by_band.take(window.band.take(events)) * weights
        votes.append(vote / (vote.sum() + 2 * by_band[0]))
    events = np.concatenate(voters)
    item = window.item.take(events)
    totals = np.bincount(item, np.concatenate(votes))
    named = np.flatnonzero(totals > 0)
    an_event = np.empty(len(totals), np.intp)
    an_event[item] = events
    totals = totals[named] * (1 + 1e-6 * tie_breaker(window.order.take(an_event[named])))
    best = named[np.argsort(-totals)[:CANDIDATES]]
    return np.array(list(dict.fromkeys(own + best.tolist())), np.int64)


def _rounded(values: np.ndarray) -> np.ndarray:
    """A half goes up, whatever error the order of a sum has left in it."""
    return np.floor(values + 0.500001).astype(np.int64)


def _ages(order: np.ndarray, place: np.ndarray, now: int) -> np.ndarray:
    """[2, places]: the seconds since each candidate's first and latest event in the window."""
    events = np.flatnonzero(place < _PLACES - 1)
    places, ends = place.take(events).astype(np.intp), np.array([[len(order)], [NEVER]]).repeat(_PLACES, axis=1)
    np.minimum.at(ends[0], places, events)
    np.maximum.at(ends[1], places, events)
    return np.where(ends[1] == NEVER, NEVER, now - seconds(order.take(ends, mode="clip")))
