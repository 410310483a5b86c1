"""Counts of the items, actions, context values and days that events name: per bucket, then for the whole log.

A user lies in one bucket, so counts of distinct customers add up across buckets. The tables, by key:

    item        entity, value; events, fold, customers, buyers, place
    action      value; events, fold. Likewise context:<column>
    store       store, value (an item); customers
    activity    day, in_fold; events, targets, scripted, baskets, first, last

`fold` is the oldest that names the value, which tells whether training sees it. `buyers` are the customers with a
target on the item. `baskets` counts those that hold a target.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from afra.data.sequences.columns import EventColumns
from afra.data.sequences.reader import EventReader
from afra.data.sources.tables import PLACE
from afra.schemas.sequences import DAY, MISSING

MERGE_ROWS = 2**22
_SUMS = dict.fromkeys(("events", "customers", "buyers", "targets", "scripted", "baskets"), "sum")
_MERGED_BY = _SUMS | {"fold": "max", "first": "min", "last": "max", PLACE: "min"}  # all other columns are keys


def count_keys(reader: EventReader) -> list[str]:
    return [*reader.coded, "activity", *["store"] * bool(reader.config.events.store)]


def save_counts(events: EventColumns, bucket: int, reader: EventReader) -> dict[str, np.ndarray]:
    """Saves the bucket's tables. Returns, for each coded role, each event's row in that role's table."""
    items, item = _count_items(events, len(reader.config.entities))
    tables, codes = {"item": items, "activity": _count_activity(events)}, {"item": item}
    for role in reader.coded[1:]:
        tables[role] = pa.table(_count_values(events.values[role], events[role], events["fold"]))
        codes[role] = events[role]
    if column := reader.config.events.store:
        tables["store"] = _count_stores(events, f"context:{column}")
    for key, table in tables.items():
        reader.save(_name(reader, key, bucket), table)
    return codes


def load_counts(reader: EventReader, key: str, bucket: int) -> pa.Table:
    return reader.load(_name(reader, key, bucket))


def merge_counts(reader: EventReader, key: str, buckets: Iterable[int]) -> pa.Table:
    held: list[pa.Table] = []
    for bucket in buckets:
        held.append(load_counts(reader, key, bucket))
        if sum(map(len, held[1:])) > max(MERGE_ROWS, len(held[0])):
            held = [_merged(pa.concat_tables(held))]
    return held[0] if len(held) == 1 else _merged(pa.concat_tables(held))


def _count_values(values: pa.Array, codes: np.ndarray, fold: np.ndarray) -> dict[str, pa.Array | np.ndarray]:
    oldest = np.full(len(values) + 1, -1, np.int32)
    np.maximum.at(oldest, codes, fold)
    return {"value": values, "events": np.bincount(codes + 1, minlength=len(oldest))[1:], "fold": oldest[:-1]}


def _count_items(events: EventColumns, entities: int) -> tuple[pa.Table, np.ndarray]:
    pairs = events["item"] * np.int32(entities) + events["entity"]  # an id is unique only within its entity
    present = np.bincount(pairs) > 0
    item = (np.cumsum(present, dtype=np.int32) - 1)[pairs]
    id_code, entity = np.divmod(present.nonzero()[0], entities)
    first_place = np.full(len(entity), np.iinfo(np.int64).max)
    np.minimum.at(first_place, item, events[PLACE])
    recommended, target, user = events["entity"] == 0, events["target"], events["user"]
    customers = _distinct_users(item[recommended], user[recommended], len(entity))
    buyers = customers if (target == recommended).all() else _distinct_users(item[target], user[target], len(entity))
    counts = _count_values(events.values["item"].take(id_code), item, events["fold"])
    more = {"entity": entity.astype(np.int8), "customers": customers, "buyers": buyers, PLACE: first_place}
    return pa.table(counts | more), item


def _count_stores(events: EventColumns, role: str) -> pa.Table:
    stores, known = events.values[role], (events["entity"] == 0) & (events[role] != MISSING)
    pairs = pa.array(events["item"][known].astype(np.int64) * len(stores) + events[role][known]).dictionary_encode()
    item, store = np.divmod(pairs.dictionary.to_numpy(), max(len(stores), 1))
    customers = _distinct_users(pairs.indices.to_numpy(), events["user"][known], len(item))
    return pa.table({"store": stores.take(store), "value": events.values["item"].take(item), "customers": customers})


def _count_activity(events: EventColumns) -> pa.Table:
    targets, time = np.flatnonzero(events["target"]), events["time"]
    first_target = np.zeros(len(events), bool)
    first_target[targets] = np.diff(events["basket"][targets], prepend=-1) > 0
    keys = {"day": time // DAY, "in_fold": events["fold"]}
    flags = {"events": np.ones(len(events), bool), "targets": events["target"], "scripted": events["scripted"]}
    flags["baskets"] = first_target
    sums = {name: flag.view(np.int8) for name, flag in flags.items()}
    return _merged(pa.table(keys | sums | {"first": time, "last": time}))


def _name(reader: EventReader, key: str, bucket: int) -> str:
    return f"counts-{count_keys(reader).index(key)}-{bucket}"  # a column's own name may be no name for a file


def _merged(table: pa.Table) -> pa.Table:
    counts = [(name, how) for name, how in _MERGED_BY.items() if name in table.column_names]
    keys = [name for name in table.column_names if name not in _MERGED_BY]
    merged = table.group_by(keys).aggregate(counts)
    return pa.table({n: merged[n if n in keys else f"{n}_{_MERGED_BY[n]}"] for n in table.column_names})


def _distinct_users(group: np.ndarray, user: np.ndarray, groups: int) -> np.ndarray:
    """Per group. Events come by user, so this sort is nearly done already."""
    pairs = np.sort(user.astype(np.int64) << 32 | group)
    return np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] & 0xFFFFFFFF, minlength=groups)
