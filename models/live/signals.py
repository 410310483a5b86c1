"""Picks a request's live candidates, and counts what the latest events say about each.

Windows are measured in events, not in seconds. So they fit a shop of any size, and their cost is fixed.
"""

from typing import NamedTuple

import numpy as np

from afra.models.live.timeline import BEFORE_PREVIOUS, CONTEXT, CONTEXT_COLUMNS, ITEM, ORDER, PREVIOUS, seconds
from afra.schemas.live import WINDOWS

CANDIDATES = 80  # from the crowd's events, beside the customer's own items
NOMINATING = 1_024  # how many of the latest events, and of the latest followers, name candidates
LONGEST = WINDOWS[-1]
RECENT = 2_048
NEVER = -1

_BACK = np.arange(LONGEST, 0, -1)  # of each event in the longest window: 1 for the latest
_BAND = np.searchsorted(WINDOWS, _BACK)  # the shortest window that holds it
_NOMINATION = 1 / (_BACK + 64.0)


class Customer(NamedTuple):
    own: list[int]  # the codes of their latest distinct items, latest first; each is a candidate
    context: list[int]  # a hash per column


class Signals(NamedTuple):
    candidates: np.ndarray  # codes, starting with the customer's own
    columns: dict[str, np.ndarray | list[int]]  # each [candidates]
    totals: dict[str, int]


def signals(window: np.ndarray, now: int, customer: Customer, codes: int) -> Signals:
    """`window` is the timeline's latest events, [ROWS, 1 to LONGEST]. All codes are below `codes`."""
    item, size = window[ITEM], window.shape[1]
    last, before_last = (*customer.own, codes, codes)[:2]
    follows = np.flatnonzero(window[PREVIOUS] == last)
    candidates = _candidates(item, follows, customer.own)

    width = len(candidates) + 1
    place_of_code = np.full(codes + 1, width - 1, np.uint8)
    place_of_code[candidates] = np.arange(len(candidates))
    place = place_of_code.take(item).astype(np.intp)
    columns: dict[str, np.ndarray | list[int]] = {}
    totals: dict[str, int] = {}

    def count(name: str, places: np.ndarray) -> None:
        columns[name], totals[name] = np.bincount(places, minlength=width)[:-1], len(places)

    for events in WINDOWS:
        count(f"last_{events}", place[-events:])
        totals[f"seconds_of_{events}"] = now - int(seconds(window[ORDER, -min(events, size)]))
    count("follows", place[follows])
    count("follows_lately", place[follows[follows.searchsorted(size - RECENT) :]])
    count("follows_latest", place[follows[-16:]])
    count("follows_both", place[follows[window[BEFORE_PREVIOUS].take(follows) == before_last]])
    count("follows_later", place[window[BEFORE_PREVIOUS] == last])
    count("follows_before_last", place[window[PREVIOUS] == before_last])
    count("precedes", place_of_code.take(window[PREVIOUS][item == last]))
    for column in range(CONTEXT_COLUMNS):
        alike = np.flatnonzero(window[CONTEXT + column] == (customer.context[column] or NEVER))
        count(f"context_{column}", place[alike])
        count(f"context_{column}_latest", place[alike[-128:]])
    # What the count of the longest window's is compared with is the same window, so a ratio shows affinity.

    first, latest = np.full(width, size), np.full(width, NEVER)
    np.minimum.at(first, place, np.arange(size))
    np.maximum.at(latest, place, np.arange(size))
    for name, at in (("seconds_since_first", first[:-1]), ("seconds_since_latest", latest[:-1])):
        columns[name] = np.where(latest[:-1] == NEVER, NEVER, now - seconds(window[ORDER].take(at, mode="clip")))
    return Signals(candidates, columns, totals)


def _candidates(item: np.ndarray, follows: np.ndarray, own: list[int]) -> np.ndarray:
    """Each of the latest events votes for its item, and so does each of the latest that followed the customer's."""
    latest, followers = item[-NOMINATING:], item[follows[-NOMINATING:]]
    votes = np.concatenate([_NOMINATION[LONGEST - len(latest) :], np.pi * _NOMINATION[LONGEST - len(followers) :]])
    named, which = np.unique(np.concatenate([latest, followers]), return_inverse=True)
    best = named[np.argsort(-np.bincount(which, votes))[:CANDIDATES]]
    return np.array(list(dict.fromkeys(own + best.tolist())), np.int64)
