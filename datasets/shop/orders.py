"""Makes purchases into orders of several articles, of which some are later sent back and some bought again.

The log keeps its length: further lines take the place of the clicks that followed a purchase, and each later event that
of a visit of one click.
"""

from collections import defaultdict

import numpy as np

from afra.datasets.shop.pool import NOTHING, choose
from afra.datasets.shop.stock import CATEGORIES, Articles, key
from afra.datasets.shop.visits import ARTICLE, CLICK, PURCHASE, RETURN, Events

MORE_LINES = 4  # at most
# What becomes of a line later: the action, its chance, and after how many days at least and at most.
FATES = ((RETURN, 0.1, (2, 8)), (PURCHASE, 0.2, (6, 8)))


class Orders:
    def __init__(self, rng: np.random.Generator, articles: Articles) -> None:
        self._rng, self._articles = rng, articles
        self._count = 0
        self._due: dict[int, list[Events]] = defaultdict(list)  # by day

    def place(self, events: Events, day: int) -> Events:
        """`events` come visit by visit, and are changed in place."""
        goes_on = np.append(events.visit[1:] == events.visit[:-1], False)
        acted_on = goes_on & (np.roll(events.action, -1) != CLICK)
        spare = (events.entity == ARTICLE) & (events.action == CLICK) & ~acted_on
        lone = np.flatnonzero(spare & ~goes_on & ~np.roll(goes_on, 1))
        self._add_due(events, day, self._rng.permutation(lone))
        self._add_lines(events, spare, goes_on)
        bought = np.flatnonzero(events.action == PURCHASE)
        chances = [chance for _, chance, _ in FATES]
        fate = choose([*chances, 1 - sum(chances)], self._rng.random(len(bought)))
        for number, (action, _, days) in enumerate(FATES):
            later = events.take(bought[fate == number])
            later.action[:] = action
            delays = self._rng.integers(*days, len(later.item), endpoint=True)
            for delay in np.unique(delays):
                self._due[day + delay].append(later.take(delays == delay))
        return events

    def _add_due(self, events: Events, day: int, rows: np.ndarray) -> None:
        for due in self._due.pop(day, []):
            at, rows = rows[: len(due.item)], rows[len(due.item) :]
            for name in ("customer", "item", "action", "order", "country", "device"):
                getattr(events, name)[at] = getattr(due, name)[: len(at)]

    def _add_lines(self, events: Events, spare: np.ndarray, goes_on: np.ndarray) -> None:
        stock, rng = self._articles, self._rng
        first = np.flatnonzero(events.action == PURCHASE)
        events.order[first] = self._count + np.arange(len(first))
        self._count += len(first)
        for line in range(1, MORE_LINES + 1):
            first = first[goes_on[first + line - 1]]
            first = first[spare[first + line]]
            article = events.item[first]
            goes_with = key(stock.style[article], (stock.category[article] + line) % len(CATEGORIES))
            more = stock.pools["style, category"].draw(goes_with, rng.random(len(first)))
            new = (more != NOTHING) & (events.item[first[:, None] + np.arange(line)] != more[:, None]).all(axis=1)
            first, at = first[new], first[new] + line
            events.item[at], events.action[at] = more[new], PURCHASE
            events.order[at], events.second[at] = events.order[first], events.second[first]
