"""The simulator's arrays as the tables that a shop would export."""

from collections.abc import Iterable
from datetime import datetime, timezone

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from afra.datasets.shop.customers import COUNTRIES, DEVICES
from afra.datasets.shop.pool import NOTHING
from afra.datasets.shop.stock import CATEGORIES, COLOURS, IMAGE_SIZE, STYLES, Articles, Outfits
from afra.datasets.shop.visits import ACTIONS, ENTITIES, PREMISES, RETURN, Events
from afra.schemas.sequences import DAY

FIRST_DAY = datetime(2025, 3, 3, tzinfo=timezone.utc)
ID_PREFIXES = ("a", "o", "creator")  # by entity


def article_table(articles: Articles) -> pa.Table:
    style, colour = _words(STYLES, articles.style), _words(COLOURS, articles.colour)
    category = _words(CATEGORIES, articles.category)
    return pa.table(
        {
            "item_id": _ids("a", np.arange(len(style))),
            "name": pc.utf8_capitalize(pc.binary_join_element_wise(style, colour, category, " ")),
            "brand": _ids("brand", articles.brand),
            "category": category,
            "colour": colour,
            "price": articles.price.round(2),
            "image": pa.FixedSizeListArray.from_arrays(articles.image.ravel(), IMAGE_SIZE),
        }
    )


def outfit_table(outfits: Outfits, articles: Articles, last_day: int) -> pa.Table:
    style, colour = _words(STYLES, outfits.style), _words(COLOURS, outfits.colour)
    creator = _ids("creator", outfits.creator)
    return pa.table(
        {
            "item_id": _ids("o", np.arange(len(style))),
            "name": pc.utf8_capitalize(pc.binary_join_element_wise(style, "look in", colour, "by", creator, " ")),
            "creator": creator,
            "style": style,
            "colour": colour,
            "price": np.bincount(outfits.parent, articles.price[outfits.member]).round(2),
            "created_at": _times(outfits.created * DAY),
            "in_stock": outfits.in_stock(last_day),
        }
    )


def member_table(outfits: Outfits) -> pa.Table:
    return pa.table({"outfit_id": _ids("o", outfits.parent), "article_id": _ids("a", outfits.member)})


def event_table(events: Events, articles: Articles, day: int) -> pa.Table:
    """In order of time."""
    events = events.take(np.argsort(events.second, kind="stable"))
    no_order = events.order == NOTHING
    value = articles.price.take(events.item, mode="clip").round(2) * np.where(events.action == RETURN, -1, 1)
    return pa.table(
        {
            "user_id": _ids("u", events.customer),
            "item_id": _ids(_words(ID_PREFIXES, events.entity), events.item),
            "entity": _words(ENTITIES, events.entity),
            "action": _words(ACTIONS, events.action),
            "timestamp": _times(day * DAY + events.second),
            "premise": _words(PREMISES, events.premise),
            "country": _words(COUNTRIES, events.country),
            "device": _words(DEVICES, events.device),
            "order_id": pc.if_else(no_order, None, _ids("order", events.order)),
            "value": pa.array(value, mask=no_order),
        }
    )


def _words(words: Iterable[str], codes: np.ndarray) -> pa.Array:
    return pa.array(list(words)).take(codes)


def _ids(prefix: str | pa.Array, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers + 1).cast(pa.string()), "")


def _times(seconds: np.ndarray) -> pa.Array:
    return pa.array(seconds + int(FIRST_DAY.timestamp()), pa.timestamp("s", "UTC"))
