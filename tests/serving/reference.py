"""A shop with a column of every kind, and the manual's rules worked out item by item, apart from the graph."""

import operator
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from afra.schemas.catalogue import Vocabulary
from afra.schemas.sequences import DAY
from tests.builders import START, small_shop

NOW = START + 10 * DAY
OUTFITS = [f"o{n}" for n in range(40)]
ELIGIBLE = set(OUTFITS[:38])  # o38 is sold out and o39 is yet to be created
COLUMNS = {
    "item_id": OUTFITS,
    "style": [["casual", "formal", "sport", "street"][n % 4] for n in range(40)],
    "creator": [f"c{n // 8}" for n in range(40)],
    "stores": [[store for store, every in (("Bern", 2), ("Köln", 3), ("a=b", 5)) if n % every == 0] for n in range(40)],
    "price": [None if n == 3 else round(4.99 + n % 10 * 5, 2) for n in range(40)],
    "margin": [None if n == 7 else (n * 7 % 11 - 1) / 10 for n in range(40)],
    "age_days": [10 + n for n in range(39)] + [-890],
}
_COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_WHAT_THE_MODEL_READS = ("item_id", "entity", "action", "timestamp", "now", "country", "cart", "target_action")


def shop(**changes):
    """The small shop, whose outfits also have stores, a price and a margin, and in which they can be returned."""
    catalogue, log = small_shop()
    outfits, articles = catalogue.entities
    table = (
        outfits.table.append_column("label:stores", pa.array(COLUMNS["stores"], pa.list_(pa.string())))
        .append_column("numeric:price", pa.array(COLUMNS["price"], pa.float32()))
        .append_column("number:margin", pa.array(COLUMNS["margin"], pa.float64()))
    )
    actions = Vocabulary(("click", "like", "return"), 3)
    entities = (replace(outfits, table=table), articles)
    return replace(catalogue, entities=entities, actions=actions, negative_actions=("return",), **changes), log


def meets(condition):
    """[outfits]"""
    column, sign, value = re.fullmatch(r"(\w+?)(!=|<=|>=|=|<|>)(.*)", condition).groups()
    if sign in _COMPARE:
        return np.array([cell is not None and _COMPARE[sign](cell, float(value)) for cell in COLUMNS[column]])
    value = float(value) if column in ("price", "margin") else value
    has = np.array([value in cell if isinstance(cell, list) else value == cell for cell in COLUMNS[column]])
    return has if sign == "=" else ~has


def without_rules(request):
    """The request that gives the model's own scores for the same customer."""
    asked = {name: request[name] for name in (*_WHAT_THE_MODEL_READS, "similar_to") if name in request}
    return asked | {"k": 40, "available": ["o38"]}


def expected_scores(request, own_scores):
    """Each eligible outfit's probability. `own_scores` are those for `without_rules(request)`."""

    def listed(name):
        return np.isin(OUTFITS, request.get(name, []))

    eligible = np.isin(OUTFITS, list(own_scores)) & ~listed("exclude") & ~listed("unavailable")
    eligible &= np.isin(OUTFITS, list(ELIGIBLE)) | listed("available")
    if "candidates" in request:
        eligible &= listed("candidates")
    latest_action = _latest_actions(request)
    if request.get("seen") == "drop":
        eligible &= ~np.isin(OUTFITS, list(latest_action))
    if request.get("seen") == "only":
        eligible &= np.isin(OUTFITS, [item for item, action in latest_action.items() if action != "return"])
    any_of = {}
    for condition in request.get("filter", []):
        if equality := re.match(r"(\w+)=", condition):
            any_of[equality[1]] = any_of.get(equality[1], False) | meets(condition)
        else:
            eligible &= meets(condition)
    eligible &= np.all(list(any_of.values()), axis=0)

    scores = np.array([max(own_scores.get(item, 0), 1e-45) for item in OUTFITS])
    scores *= 0.5 ** np.array([request.get("shown", []).count(item) for item in OUTFITS])
    if request.get("half_life_days"):
        scores *= 0.5 ** (np.maximum(COLUMNS["age_days"], 0) / request["half_life_days"])
    if "weight_by" in request:
        scores *= [max(weight or 0, 1e-100) for weight in COLUMNS[request["weight_by"]]]
    for condition, percent in zip(request.get("boost", []), request.get("boost_percent", []), strict=True):
        scores *= np.where(meets(condition), percent / 100, 1)
    return {
        item: score / scores[eligible].sum()
        for item, score in zip(OUTFITS, scores, strict=True)
        if eligible[OUTFITS.index(item)]
    }


def _latest_actions(request):
    ids = request.get("item_id", [])
    times, actions = request.get("timestamp", [0] * len(ids)), request.get("action", [""] * len(ids))
    events = sorted(range(len(ids)), key=times.__getitem__)
    return {ids[event]: actions[event] for event in events if request["entity"][event] == "outfit"}


def check_list(request, found, own_scores):
    """Items whose scores differ by no more than rounding may come in either order."""
    left, k = expected_scores(request, own_scores), request.get("k", 30)
    if "chance_of" in request:
        left = {item: score for item, score in left.items() if item in request["chance_of"]}
    items, scores = [item for item, _ in found], [score for _, score in found]
    assert len(set(items)) == len(items) == min(k, len(left))
    assert set(items) <= set(left)
    assert scores == sorted(scores, reverse=True)
    if max((own_scores[item] for item in left), default=0) < 1e-30:
        return  # the model's own scores have too few digits left to work from

    def close(value):
        return pytest.approx(value, rel=2e-3, abs=1e-7)

    slots = (
        [] if "chance_of" in request else zip(request.get("promote_at", []), request.get("promote", []), strict=True)
    )
    promoted = {}
    for position, condition in sorted(slots):
        if position <= k and (matching := [item for item in left if meets(condition)[OUTFITS.index(item)]]):
            promoted[position] = left.pop(max(matching, key=lambda item: _nudged(item, left, items, position)))
    in_order = sorted(left.values(), reverse=True)
    for position, score in promoted.items():
        in_order.insert(position - 1, score)
    expected = expected_scores(request, own_scores)
    assert [expected[item] for item in items] == close(in_order[:k])
    if not promoted:
        assert scores == close(in_order[:k])


def _nudged(item, scores, items, position):
    """Of equally good items, the one that the graph put at the position counts as the best."""
    return scores[item] * (1.001 if items[position - 1 : position] == [item] else 1)
