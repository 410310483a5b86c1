"""Guesses what each column of a table of items is for, from its name and its values."""

from typing import Any

from afra.data.drafting.sample import Sample
from afra.data.drafting.words import called, hinting
from afra.data.sources.names import plain_name

FEW = 20  # distinct values: whole numbers with no more than this are taken for codes


def guess_id(items: Sample, item: str, named_by_events: set[str]) -> str:
    """The column that holds most of the ids that events name. Among equals, the one named like the events' `item`."""
    same = [name for name in items.names if plain_name(name) in (plain_name(item), "id")]
    likeliest = dict.fromkeys([*same, *called("item", items.names), *items.names])
    return max(likeliest, key=lambda name: len(named_by_events.intersection(items.values(name))))


def guess_features(rows: Sample, names: list[str], items: int) -> dict[str, Any]:
    """An entity's keys, for a table that names so many items."""
    keys: dict[str, Any] = {}
    for key, kind in (("name", "text"), ("created", "time"), ("available", "flag")):
        fitting = [name for name in called(key, names) if rows.holds(name, kind)]  # type: ignore[arg-type]
        # WooCommerce's `Published` is 1 or 0.
        if fitting := [name for name in fitting if key != "created" or rows.mostly(name, "length(a) > 4")]:
            keys[key] = fitting[0]
    text = [keys["name"]] if "name" in keys else []
    text += [name for name in called("description", names) if rows.holds(name, "text")]
    categorical, numeric = [], []
    skipped = [*keys.values(), *text, *called(("other id", "available"), names)]
    for name in (name for name in names if name not in skipped and rows.distinct(name) > 1):
        whole = rows.mostly(name, r"regexp_full_match(a, '-?\d+')")
        amount = name in hinting("amount", names) and (rows.distinct(name) > 2 or name in called("amount", names))
        code = whole and (rows.distinct(name) <= FEW or plain_name(name).endswith(("id", "code")))
        if rows.holds(name, "number") and (amount or not code):
            numeric.append(name)
        elif rows.holds(name, "vector") and rows.mostly(name, r"regexp_matches(a, '\..*[ ,;|].*\.')"):
            keys.setdefault("vector", name)
        elif rows.mostly(name, "starts_with(a, 'http') OR starts_with(a, '[{')"):
            continue
        elif rows.mostly(name, "starts_with(a, '[') OR contains(a, '|')") or (
            rows.distinct(name) <= max(items // 2, FEW) and rows.mostly(name, "length(a) <= 60")
        ):
            categorical.append(name)
    lists = {"text": text, "categorical": categorical, "numeric": numeric}
    return keys | {key: columns for key, columns in lists.items() if columns}
