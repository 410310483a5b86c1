"""What customers do. All of a day's visits advance together, one event at a time."""

from typing import NamedTuple

import numpy as np

from afra.datasets.shop.customers import Customers
from afra.datasets.shop.pool import NOTHING, Pool, choose
from afra.datasets.shop.stock import CATEGORIES, COLOUR_SHARES, STYLES, Articles, Outfits, key
from afra.schemas.sequences import DAY

ENTITIES = ("article", "outfit", "creator")
ARTICLE, OUTFIT, CREATOR = range(3)
ACTIONS = ("click", "wishlist", "cart", "purchase", "follow", "return")
CLICK, WISHLIST, CART, PURCHASE, FOLLOW, RETURN = range(6)

OUTFIT_VISITS = 0.28  # the share of visits that look at outfits: 31% of the last day's are then new to outfits
OUTFIT_CLICKS = 0.65  # the share of such a visit's clicks that go to outfits
ARTICLE_VISIT_LENGTH, OUTFIT_VISIT_LENGTH, LONGEST_VISIT = 5, 10, 60
MEAN_LENGTH = OUTFIT_VISITS * OUTFIT_VISIT_LENGTH + (1 - OUTFIT_VISITS) * ARTICLE_VISIT_LENGTH

# How the next item is found: by the visit's intent, by lasting taste, from a favourite brand or creator, onward from
# the last item, or among whatever is popular.
ARTICLE_ROUTES = [0.35, 0.2, 0.1, 0.25, 0.1]
OUTFIT_ROUTES = {
    "get_the_look": [0.2, 0.25, 0.2, 0.15, 0.2],
    "style_preview": [0.55, 0.15, 0.1, 0.15, 0.05],
    "inspired_by_you": [0.15, 0.15, 0.1, 0.55, 0.05],
}
PREMISES = tuple(OUTFIT_ROUTES)
PREMISE_SHARES = [0.5, 0.25, 0.25]

# The chance of each action on the item just seen, by its entity and the last action. Otherwise a new item is clicked.
NEXT_ACTION = np.zeros((len(ENTITIES), len(ACTIONS), len(ACTIONS)))
NEXT_ACTION[ARTICLE, CLICK, [WISHLIST, CART]] = 0.08, 0.08
NEXT_ACTION[ARTICLE, WISHLIST, CART] = 0.15
NEXT_ACTION[ARTICLE, CART, PURCHASE] = 0.4
NEXT_ACTION[OUTFIT, CLICK, [WISHLIST, FOLLOW]] = 0.08, 0.03
NEXT_ACTION[..., CLICK] = 1 - NEXT_ACTION.sum(axis=-1)


class Events(NamedTuple):
    customer: np.ndarray
    second: np.ndarray  # of the day
    entity: np.ndarray
    item: np.ndarray
    action: np.ndarray
    premise: np.ndarray
    country: np.ndarray
    device: np.ndarray
    visit: np.ndarray
    order: np.ndarray  # of a purchase or a return; else NOTHING

    def take(self, rows: np.ndarray) -> "Events":
        return Events(*(column[rows] for column in self))


class Visits:
    """Visits on one day that hold exactly `events` events."""

    def __init__(
        self,
        rng: np.random.Generator,
        events: int,
        weekend: bool,
        customers: Customers,
        articles: Articles,
        outfits: Outfits,
    ) -> None:
        self.rng, self.articles, self.outfits = rng, articles, outfits
        with_outfits = rng.random(events) < OUTFIT_VISITS
        lengths = rng.geometric(1 / np.where(with_outfits, OUTFIT_VISIT_LENGTH, ARTICLE_VISIT_LENGTH))
        ends = np.cumsum(np.minimum(lengths, LONGEST_VISIT))
        count = int(np.searchsorted(ends, events)) + 1
        self.lengths = np.diff(np.minimum(ends[:count], events), prepend=0)
        self.with_outfits = with_outfits[:count]
        self.who = who = customers.visitors(rng, count)
        self.premise = choose(PREMISE_SHARES, rng.random(count))
        occasion = np.full(count, STYLES.index("party" if weekend else "business"))
        styles = np.stack([who.style, who.second_style, occasion, rng.integers(len(STYLES), size=count)])
        self.style = styles[choose([0.55, 0.2, 0.1, 0.15], rng.random(count)), np.arange(count)]
        self.colour = np.where(rng.random(count) < 0.5, who.colour, choose(COLOUR_SHARES, rng.random(count)))
        self.category = rng.integers(len(CATEGORIES), size=count)

    def events(self) -> Events:
        """Visit by visit."""
        starts = np.cumsum(self.lengths) - self.lengths
        entity, item, action = np.zeros((3, self.lengths.sum()), np.int64)
        for step in range(self.lengths.max()):
            visit = np.flatnonzero(self.lengths > step)
            at = starts[visit] + step
            # A visit starts as if after a creator, from which no action and no route leads on.
            last_entity = entity[at - 1] if step else np.full(len(at), CREATOR)
            entity[at], item[at], action[at] = self._next(visit, last_entity, item[at - 1], action[at - 1])
        visit = np.repeat(np.arange(len(starts)), self.lengths)
        elapsed = np.cumsum(np.minimum(3 + self.rng.geometric(1 / 40, len(visit)), 600))
        elapsed -= elapsed[starts][visit]
        opening = self.rng.beta(3, 2, len(starts)) * (DAY - elapsed[starts + self.lengths - 1])
        second = opening.astype(np.int64)[visit] + elapsed
        who = self.who
        context = self.premise[visit], who.country[visit], who.device[visit]
        orders = np.full(len(visit), NOTHING)
        return Events(who.number[visit], second, entity, item, action, *context, visit, orders)

    def _next(
        self, visit: np.ndarray, last_entity: np.ndarray, last_item: np.ndarray, last_action: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        action = choose(NEXT_ACTION[last_entity, last_action], self.rng.random(len(visit)))
        entity, item = last_entity.copy(), last_item.copy()
        follows = action == FOLLOW
        entity[follows], item[follows] = CREATOR, self.outfits.creator[last_item[follows]]
        to_outfit = self.with_outfits[visit] & (self.rng.random(len(visit)) < OUTFIT_CLICKS)
        article, outfit = (np.where(last_entity == kind, last_item, NOTHING) for kind in (ARTICLE, OUTFIT))
        for kind, chosen, find in ((ARTICLE, ~to_outfit, self._article), (OUTFIT, to_outfit, self._outfit)):
            rows = chosen & (action == CLICK)
            entity[rows], item[rows] = kind, find(visit[rows], article[rows], outfit[rows])
        return entity, item, action

    def _article(self, visit: np.ndarray, article: np.ndarray, outfit: np.ndarray) -> np.ndarray:
        who, stock, pools = self.who, self.articles, self.articles.pools
        route = choose(ARTICLE_ROUTES, self.rng.random(len(visit)))
        look = key(stock.style[article], stock.category[article], stock.colour[article])
        return self._first_found(
            article,
            (route == 1, pools["style, colour, tier"], key(who.style[visit], who.colour[visit], who.tier[visit])),
            (route == 2, pools["brand"], who.brand[visit]),
            ((route == 3) & (outfit != NOTHING), self.outfits.members, outfit),
            ((route == 3) & (article != NOTHING), pools["style, category, colour"], look),
            (route != 4, pools["style, category"], key(self.style[visit], self.category[visit])),
            (route >= 0, pools["all"], np.zeros_like(visit)),
        )

    def _outfit(self, visit: np.ndarray, article: np.ndarray, outfit: np.ndarray) -> np.ndarray:
        who, pools = self.who, self.outfits.pools
        route = choose(np.array(list(OUTFIT_ROUTES.values()))[self.premise[visit]], self.rng.random(len(visit)))
        look = key(self.articles.style[article], self.articles.colour[article])
        in_colour = self.rng.random(len(visit)) < 0.5
        return self._first_found(
            outfit,
            ((route == 0) & in_colour, pools["style, colour"], key(self.style[visit], self.colour[visit])),
            (route == 1, pools["style, colour"], key(who.style[visit], who.colour[visit])),
            (route == 2, pools["creator"], who.creator[visit]),
            ((route == 3) & (outfit != NOTHING), pools["creator"], self.outfits.creator[outfit]),
            ((route == 3) & (article != NOTHING), pools["article"], article),
            ((route == 3) & (article != NOTHING), pools["style, colour"], look),
            (route != 4, pools["style"], self.style[visit]),
            (route >= 0, pools["all"], np.zeros_like(visit)),
        )

    def _first_found(self, last: np.ndarray, *tries: tuple[np.ndarray, Pool, np.ndarray]) -> np.ndarray:
        """Each try is (the rows that make it, a pool, each row's group).

        A row that finds nothing, or the item that it has just seen, goes on to the next try.
        """
        found = np.full(len(last), NOTHING)
        for applies, pool, groups in tries:
            rows = np.flatnonzero(applies & ((found == NOTHING) | (found == last)))
            found[rows] = pool.draw(groups[rows], self.rng.random(len(rows)))
        return found
