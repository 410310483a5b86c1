"""Who comes to the shop. A customer's traits follow from their number alone, so no table of customers is held."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from afra.datasets.shop.pool import choose
from afra.datasets.shop.stock import COLOUR_SHARES, STYLES, TIERS, Articles, Outfits

COUNTRIES = {"DE": 0.35, "FR": 0.15, "IT": 0.12, "NL": 0.1, "PL": 0.1, "ES": 0.08, "SE": 0.05, "CH": 0.05}
DEVICES = {"app": 0.55, "mobile_web": 0.25, "desktop": 0.2}
ACTIVITY_SPREAD = 1.2  # the standard deviation of the logarithm of a customer's rate of visits
VISITS_PER_CUSTOMER = 1.03  # over the log, with those who never come: 23% of the last day's visitors are then new


class Traits(NamedTuple):
    number: np.ndarray
    country: np.ndarray
    device: np.ndarray
    style: np.ndarray
    second_style: np.ndarray
    colour: np.ndarray
    tier: np.ndarray
    brand: np.ndarray
    creator: np.ndarray


class Customers:
    def __init__(self, rng: np.random.Generator, visits: float, articles: Articles, outfits: Outfits) -> None:
        self._count = max(1, round(visits / VISITS_PER_CUSTOMER))
        self._salts = rng.integers(2**64, size=(8, 1), dtype=np.uint64)
        by_country = rng.lognormal(0, 0.8, (len(COUNTRIES), 1, len(STYLES)))
        self._style_shares = by_country * rng.lognormal(0, 0.4, (len(DEVICES), len(STYLES)))
        self._brands, self._creators = articles.brands.by_style, outfits.creators.by_style

    def visitors(self, rng: np.random.Generator, count: int) -> Traits:
        # Customers are ranked by a log-normal rate. Drawing in proportion to it shifts the normal by its spread.
        rank = (ndtr(-rng.normal(ACTIVITY_SPREAD, 1, count)) * self._count).astype(np.uint64)
        uniform = _scramble(rank + self._salts)
        country, device = choose(list(COUNTRIES.values()), uniform[0]), choose(list(DEVICES.values()), uniform[1])
        style = choose(self._style_shares[country, device], uniform[2])
        return Traits(
            number=rank * np.uint64(2_654_435_761) % np.uint64(2**32),  # one to one, and hides the rank
            country=country,
            device=device,
            style=style,
            second_style=(uniform[3] * len(STYLES)).astype(int),
            colour=choose(COLOUR_SHARES, uniform[4]),
            tier=(uniform[5] * len(TIERS)).astype(int),
            brand=self._brands.draw(style, uniform[6]),
            creator=self._creators.draw(style, uniform[7]),
        )


def _scramble(numbers: np.ndarray) -> np.ndarray:
    """A fixed uniform number in [0, 1) for each integer, by SplitMix64's mixing function."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        numbers = (numbers ^ numbers >> np.uint64(shift)) * np.uint64(factor)
    return (numbers >> np.uint64(11)) / 2.0**53
