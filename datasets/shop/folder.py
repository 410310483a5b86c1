"""Runs the simulation day by day, and writes the tables and their config."""

import logging
from datetime import timedelta

import numpy as np
from upath import UPath

from afra.datasets import shop_size as size
from afra.datasets.folder import CONFIG, fresh_folder, write_parquet
from afra.datasets.shop import tables
from afra.datasets.shop.customers import Customers
from afra.datasets.shop.orders import Orders
from afra.datasets.shop.stock import Articles, Outfits
from afra.datasets.shop.visits import MEAN_LENGTH, Visits
from afra.schemas.errors import InputError
from afra.schemas.files import Location, locate

log = logging.getLogger(__name__)

CHUNK = 1_000_000  # events held at once
FILES = ("articles.parquet", "outfits.parquet", "outfit_articles.parquet", "events/????-??-??.parquet")
YAML = """\
# A simulated fashion shop, written by `afra simulate`.
name: shop
events:
  path: events/*.parquet
  action: action
  entity: entity
  basket: order_id
  value: value
  context: [premise, country, device]
entities:
  article:
    path: articles.parquet
    categorical: [brand, category, colour]
    numeric: [price]
    vector: image
  outfit:
    path: outfits.parquet
    categorical: [creator, style, colour]
    numeric: [price]
    members: {path: outfit_articles.parquet, entity: article, parent: outfit_id, member: article_id}
    created: created_at
    available: in_stock
  creator:
    members: {path: outfits.parquet, entity: outfit, parent: creator, member: item_id}
recommend:
  entity: outfit
  actions: [click]
  category: style
split: {test_days: 1}
"""


def simulate(
    folder: Location,
    events: int = size.EVENTS,
    articles: int = size.ARTICLES,
    outfits: int = size.OUTFITS,
    days: int = size.DAYS,
    seed: int = 0,
) -> UPath:
    """Writes the shop into `folder`, and returns the path of its config. The same arguments give the same tables."""
    for name, value, least, most in (
        ("days", days, 1, size.MAX_DAYS),
        ("events", events, days, 10**10),
        ("articles", articles, 1, size.MAX_ITEMS),
        ("outfits", outfits, 1, size.MAX_ITEMS),
        ("seed", seed, 0, 2**63),
    ):
        if not least <= value <= most:
            raise InputError(f"{name} is {value:,}, and must be from {least:,} to {most:,}")
    root = locate(folder)
    flags = f"--events {events} --articles {articles} --outfits {outfits} --days {days} --seed {seed}"
    with fresh_folder(root, FILES, f"This data is simulated.\nafra simulate DIR {flags}\n", YAML):
        rng = np.random.default_rng(seed)
        stock = Articles(rng, articles)
        looks = Outfits(rng, outfits, stock, days)
        customers = Customers(rng, events / MEAN_LENGTH, stock, looks)
        orders = Orders(np.random.default_rng([seed, 1]), stock)
        write_parquet(root / "articles.parquet", [tables.article_table(stock)])
        write_parquet(root / "outfits.parquet", [tables.outfit_table(looks, stock, days - 1)])
        write_parquet(root / "outfit_articles.parquet", [tables.member_table(looks)])
        for day in range(days):
            date = (tables.FIRST_DAY + timedelta(day)).date()
            before, after = events * day // days, events * (day + 1) // days
            looks.open_day(day)
            chunks = (min(CHUNK, after - start) for start in range(before, after, CHUNK))
            visits = (Visits(rng, chunk, date.weekday() >= 5, customers, stock, looks) for chunk in chunks)
            rows = (tables.event_table(orders.place(some.events(), day), stock, day) for some in visits)
            write_parquet(root / "events" / f"{date}.parquet", rows)
            if after // (5 * CHUNK) > before // (5 * CHUNK):
                log.info(f"Simulated {after:,} of {events:,} events")
    return root / CONFIG
