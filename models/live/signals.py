"""Picks a request's live candidates, and counts what the latest events say about each.

Windows are measured in events, not in seconds. So they fit a shop of any size, and their cost is fixed.
"""

from typing import NamedTuple

import numpy as np

from afra.models.live.timeline import CONTEXT, ITEM, NONE, ORDER, PREVIOUS, USER, seconds
from afra.schemas.live import NEVER, UNIT, WINDOWS

CANDIDATES = 48  # from other users' events
OWN_CANDIDATES = 16
LONGEST = WINDOWS[-1]
NEIGHBOURS_WINDOW = 16_384
ALIKE_WINDOW = 8_192  # for the groups that hold a large part of all events
NOMINATING = 2_048
SHRINKAGE = 10  # events

# Events are counted in bands by how far back they lie, each band reaching 1.4 times as far as the one before.
_BACK = np.arange(LONGEST, 0, -1)
_BAND_ENDS = np.round(2 ** np.arange(np.log2(WINDOWS[0]), np.log2(LONGEST) + 0.5, 0.5))
_PLACES = CANDIDATES + OWN_CANDIDATES + 1  # the last one takes every other item
_FIRST_CELL = np.searchsorted(_BAND_ENDS, _BACK) * _PLACES
_WINDOW_BANDS = np.searchsorted(_BAND_ENDS, WINDOWS)
_RECENCY = (1_024 / (1_024 + 0.85 * _BAND_ENDS)) ** 2
_POPULAR_VOTE, _GROUP_VOTE = 1 / (_BACK + 64.0), 1 / (_BACK + 2_048.0)


class Customer(NamedTuple):
    own: list[int]  # the codes of their latest distinct items, latest first
    in_visit: bool
    context: list[int]  # a hash per column


class Group(NamedTuple):
    events: np.ndarray | slice  # of the window
    weights: np.ndarray | None = None


class Signals(NamedTuple):
    """The leading part of each of `schemas.live.TOTALS` and `COLUMNS`, up to the customer's own."""

    candidates: np.ndarray  # codes, starting with the customer's own
    totals: np.ndarray
    columns: np.ndarray  # [columns, candidates]


def signals(window: np.ndarray, now: int, customer: Customer, items: int, users: int) -> Signals:
    """`window` is the timeline's latest events, [ROWS, 1 to LONGEST]. Codes are below `items` and `users`."""
    size = window.shape[1]
    groups = _groups(window, customer, items, users)
    candidates = _candidates(window[ITEM], groups[0], groups[2], customer.own[:OWN_CANDIDATES])
    place_of_code = np.full(items, _PLACES - 1, np.uint8)
    place_of_code[candidates] = np.arange(len(candidates))
    place = place_of_code.take(window[ITEM])
    cell = _FIRST_CELL[-size:] + place

    def by_band(group: Group) -> np.ndarray:
        return np.bincount(cell[group.events], group.weights, len(_BAND_ENDS) * _PLACES).reshape(-1, _PLACES)

    everyone = by_band(Group(slice(None)))  # [bands, places]
    popular = everyone.cumsum(axis=0)[_WINDOW_BANDS]
    shares = everyone / np.maximum(everyone.sum(axis=1, keepdims=True), 1)
    grouped = UNIT * np.array([by_band(group) for group in groups], float)  # [groups, bands, places]
    count, recent, expected = grouped.sum(axis=1), _RECENCY @ grouped, grouped.sum(axis=2) @ shares

    spans = now - seconds(window[ORDER].take(np.maximum(size - np.array(WINDOWS), 0)))
    totals = np.concatenate([popular.sum(axis=1), spans, count.sum(axis=1), recent.sum(axis=1)])
    columns = np.concatenate([popular, count, recent, expected, _ages(window[ORDER], place, now)])
    return Signals(candidates, totals.round().astype(np.int64), columns[:, : len(candidates)].round().astype(np.int64))


def _groups(window: np.ndarray, customer: Customer, items: int, users: int) -> list[Group]:
    """In the order of `schemas.live.GROUPS`."""
    last, before_last = (*customer.own, items, items)[:2]  # no event has the code `items`
    latest = slice(-ALIKE_WINDOW, None)
    return [
        Group(np.flatnonzero(window[PREVIOUS] == last)),
        Group(np.flatnonzero(window[PREVIOUS] == before_last)),
        _neighbours(window, customer.own, items, users),
        Group(latest, (window[PREVIOUS, latest] != NONE) == customer.in_visit),
        *(
            Group(latest, window[row, latest] == value) if value else Group(slice(0))
            for row, value in enumerate(customer.context, CONTEXT)
        ),
    ]


def _neighbours(window: np.ndarray, own: list[int], items: int, users: int) -> Group:
    """User-based nearest neighbours: events on other items, weighted by the square of their user's similarity.

    A shared item adds more to the similarity the rarer it is, and the later the customer had it.
    """
    rank_of_code = np.zeros(items, np.uint8)
    rank_of_code[own] = np.arange(1, len(own) + 1)
    rank = rank_of_code.take(window[ITEM])
    shared = np.flatnonzero(rank > 0)
    if not len(shared):
        return Group(shared, np.zeros(0))
    shared_rank = rank.take(shared).astype(np.intp)
    worth = ((np.bincount(shared_rank)[1:] + SHRINKAGE) * np.arange(1, shared_rank.max() + 1)) ** -0.5
    similarity = np.bincount(window[USER].take(shared), worth.take(shared_rank - 1), users)

    start = max(len(rank) - NEIGHBOURS_WINDOW, 0)
    of_event = similarity.take(window[USER, start:])
    events = np.flatnonzero((of_event > 0) & (rank[start:] == 0))
    weights = of_event.take(events) ** 2
    return Group(start + events, weights * (len(events) / weights.sum()) if len(events) else weights)


def _candidates(item: np.ndarray, followers: Group, neighbours: Group, own: list[int]) -> np.ndarray:
    """The latest events vote for their items, and so do those of the two groups. Later events have larger votes."""
    voters = [item[-NOMINATING:]]
    votes = [_POPULAR_VOTE[-len(voters[0]) :] / _POPULAR_VOTE[-NOMINATING:].sum()]
    for group in (followers, neighbours):
        events = np.asarray(group.events)[-NOMINATING:]
        vote = _GROUP_VOTE[-len(item) :].take(events)
        if group.weights is not None:
            vote *= group.weights[-NOMINATING:]
        voters.append(item.take(events))
        votes.append(vote / (vote.sum() + 2 * _GROUP_VOTE[-1]))
    totals = np.bincount(np.concatenate(voters), np.concatenate(votes))
    named = np.flatnonzero(totals > 0)
    best = named[np.argsort(-totals[named])[:CANDIDATES]]
    return np.array(list(dict.fromkeys(own + best.tolist())), np.int64)


def _ages(order: np.ndarray, place: np.ndarray, now: int) -> np.ndarray:
    """[2, places]: the seconds since each candidate's first and latest event in the window."""
    events = np.flatnonzero(place < _PLACES - 1)
    places, ends = place.take(events).astype(np.intp), np.array([[len(order)], [NEVER]]).repeat(_PLACES, axis=1)
    np.minimum.at(ends[0], places, events)
    np.maximum.at(ends[1], places, events)
    return np.where(ends[1] == NEVER, NEVER, now - seconds(order.take(ends, mode="clip")))
