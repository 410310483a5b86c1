"""What the shop sells: articles, and the outfits that creators put together from them."""

import numpy as np

from afra.datasets.shop.pool import NOTHING, Pool, choose

STYLES = ("casual", "classic", "sporty", "street", "business", "party", "boho", "minimal")
COLOURS = ("black", "white", "blue", "grey", "beige", "green", "brown", "red", "pink", "yellow")
PRICES = {"shirt": 30, "trousers": 50, "shoes": 80, "jacket": 110, "jumper": 55, "bag": 60, "dress": 65, "scarf": 20}
CATEGORIES = tuple(PRICES)
COLOUR_SHARES = [1 / (rank + 3) for rank in range(len(COLOURS))]
TIERS = (0.6, 1.0, 2.2)  # a brand's prices, as a multiple of the category's
IMAGE_SIZE = 16
OUTFITS_PER_CREATOR = 15
HALF_LIFE_DAYS = 30
MEAN_DAYS_IN_STOCK = 300
DAYS_BEFORE_LOG = 90


def key(*codes: np.ndarray) -> np.ndarray:
    """One group number for several codes, each below 16."""
    return np.ravel_multi_index(codes, (16,) * len(codes))


class Makers:
    """Brands or creators. Each has a style, and some are far better known than others."""

    def __init__(self, rng: np.random.Generator, count: int) -> None:
        self.style = np.arange(count) % len(STYLES)
        self.fame = rng.lognormal(0, 0.7, count)
        self.by_style = Pool(self.style, self.fame)

    def make(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The maker and the style of each of `count` items."""
        maker = rng.choice(len(self.fame), count, p=self.fame / self.fame.sum())
        return maker, np.where(rng.random(count) < 0.75, self.style[maker], rng.integers(len(STYLES), size=count))


class Articles:
    def __init__(self, rng: np.random.Generator, count: int) -> None:
        self.brands = Makers(rng, max(len(STYLES), round(count**0.5)))
        self.brand, self.style = self.brands.make(rng, count)
        self.category = rng.integers(len(CATEGORIES), size=count)
        self.colour = choose(COLOUR_SHARES, rng.random(count))
        self.tier = rng.integers(len(TIERS), size=len(self.brands.fame))[self.brand]
        usual = np.take(list(PRICES.values()), self.category) * np.take(TIERS, self.tier)
        self.price = np.ceil(usual * rng.lognormal(0, 0.2, count)) - 0.05
        self.appeal = rng.lognormal(0, 1.2, count)
        self.image = rng.standard_normal((count, IMAGE_SIZE), np.float32) * np.float32(0.7)
        for codes in (self.style, self.colour, self.category):
            self.image += rng.standard_normal((codes.max() + 1, IMAGE_SIZE), np.float32)[codes]
        self.image /= np.linalg.norm(self.image, axis=1, keepdims=True)
        self.pools = {
            "all": Pool(np.zeros(count, int), self.appeal),
            "brand": Pool(self.brand, self.appeal),
            "style, category": Pool(key(self.style, self.category), self.appeal),
            "style, colour, tier": Pool(key(self.style, self.colour, self.tier), self.appeal),
            "style, category, colour": Pool(key(self.style, self.category, self.colour), self.appeal),
        }


class Outfits:
    def __init__(self, rng: np.random.Generator, count: int, articles: Articles, days: int) -> None:
        self.creators = Makers(rng, max(len(STYLES), count // OUTFITS_PER_CREATOR))
        self.creator, self.style = self.creators.make(rng, count)
        self.colour = choose(COLOUR_SHARES, rng.random(count))
        self.appeal = rng.lognormal(0, 0.9, count)
        self.created = rng.integers(-DAYS_BEFORE_LOG, days, count)
        self.sold_out = self.created + rng.geometric(1 / MEAN_DAYS_IN_STOCK, count)
        self.created[0], self.sold_out[0] = -DAYS_BEFORE_LOG, days  # even the smallest shop always has an outfit
        self.parent, self.member = self._put_together(rng, articles)
        self.members = Pool(self.parent, np.ones(len(articles.style)), self.member)
        self.pools = {
            "all": Pool(np.zeros(count, int), self.appeal),
            "creator": Pool(self.creator, self.appeal),
            "style": Pool(self.style, self.appeal),
            "style, colour": Pool(key(self.style, self.colour), self.appeal),
            "article": Pool(self.member, self.appeal, self.parent),
        }

    def in_stock(self, day: int) -> np.ndarray:
        return (self.created <= day) & (day < self.sold_out)

    def open_day(self, day: int) -> None:
        # The floor keeps an old outfit's weight from vanishing in the pools' running sums.
        freshness = np.maximum(0.5 ** ((day - self.created) / HALF_LIFE_DAYS), 0.01)
        for pool in self.pools.values():
            pool.weigh(self.appeal * freshness * self.in_stock(day))

    def _put_together(self, rng: np.random.Generator, articles: Articles) -> tuple[np.ndarray, np.ndarray]:
        count = len(self.style)
        sizes = 3 + rng.binomial(4, 0.4, count)
        categories = rng.permuted(np.tile(np.arange(len(CATEGORIES)), (count, 1)), axis=1)
        parent, slot = np.nonzero(np.arange(len(CATEGORIES)) < sizes[:, None])
        style, category, uniform = self.style[parent], categories[parent, slot], rng.random(len(parent))
        member = articles.pools["style, category, colour"].draw(key(style, category, self.colour[parent]), uniform)
        member[rng.random(len(parent)) < 0.4] = NOTHING
        for pool, groups in (("style, category", key(style, category)), ("all", np.zeros_like(style))):
            missing = member == NOTHING
            member[missing] = articles.pools[pool].draw(groups[missing], uniform[missing])
        return np.divmod(np.unique(parent * len(articles.style) + member), len(articles.style))
