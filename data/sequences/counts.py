"""Counts of the items, actions and context values that events name: per bucket first, and then for the whole log.

A user lies in one bucket, so counts of distinct customers add up across buckets.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from afra.data.sequences.reader import Intake
from afra.data.sources.tables import PLACE
from afra.schemas.sequences import MISSING

MERGE_ROWS = 2**22
_MERGED_BY = {"events": "sum", "trained": "sum", "customers": "sum", PLACE: "min"}


class Coded(NamedTuple):
    values: pa.Array
    codes: np.ndarray  # per event, an index into them or MISSING


def save_tallies(
    intake: Intake,
    bucket: int,
    coded: dict[str, Coded],
    entity: np.ndarray,
    user: np.ndarray,
    trained: np.ndarray,
    place: np.ndarray,
) -> dict[str, np.ndarray]:
    """Saves a tally per key of `coded`, and returns each event's row in each."""
    ids, entities = coded["item"].values, len(intake.entities)
    pairs = coded["item"].codes * np.int32(entities) + entity  # an id is unique only within its entity
    present = np.bincount(pairs) > 0
    item = (np.cumsum(present, dtype=np.int32) - 1)[pairs]
    id_code, entity_code = np.divmod(present.nonzero()[0], entities)
    coded = {**coded, "item": Coded(ids.take(id_code), item)}
    first_place = np.full(len(id_code), np.iinfo(np.int64).max)
    np.minimum.at(first_place, item, place)
    recommended = entity == 0
    customers = _customers(item[recommended], user[recommended], len(id_code))
    of_items = {"entity": entity_code.astype(np.int8), "customers": customers, PLACE: first_place}
    for key, (values, codes) in coded.items():
        events, in_training = (np.bincount(c + 1, minlength=len(values) + 1)[1:] for c in (codes, codes[trained]))
        tally = {"value": values, "events": events, "trained": in_training, **(of_items if key == "item" else {})}
        intake.save(_name(intake, key, bucket), pa.table(tally))
    if intake.config.events.store:
        stores, store = coded[f"context:{intake.config.events.store}"]
        known = recommended & (store != MISSING)
        encoded = pa.array(item[known].astype(np.int64) * len(stores) + store[known]).dictionary_encode()
        rows, store_rows = np.divmod(encoded.dictionary.to_numpy(), max(len(stores), 1))
        customers = _customers(encoded.indices.to_numpy(), user[known], len(rows))
        tally = {"store": stores.take(store_rows), "value": coded["item"].values.take(rows), "customers": customers}
        intake.save(_name(intake, "store", bucket), pa.table(tally))
    return {key: codes for key, (_, codes) in coded.items()}


def load_tally(intake: Intake, key: str, bucket: int) -> pa.Table:
    return intake.load(_name(intake, key, bucket))


def merge_tallies(intake: Intake, key: str, buckets: Iterable[int]) -> pa.Table:
    held: list[pa.Table] = []
    for bucket in buckets:
        held.append(load_tally(intake, key, bucket))
        if sum(map(len, held[1:])) > max(MERGE_ROWS, len(held[0])):
            held = [_merged(held)]
    return _merged(held)


def _name(intake: Intake, key: str, bucket: int) -> str:
    return f"tally-{['store', *intake.columns].index(key)}-{bucket}"  # a column's own name may be no name for a file


def _merged(tallies: list[pa.Table]) -> pa.Table:
    table = pa.concat_tables(tallies)
    if len(tallies) == 1:
        return table
    counts = [(name, how) for name, how in _MERGED_BY.items() if name in table.column_names]
    keys = [name for name in table.column_names if name not in _MERGED_BY]
    merged = table.group_by(keys).aggregate(counts)
    return pa.table({n: merged[n if n in keys else f"{n}_{_MERGED_BY[n]}"] for n in table.column_names})


def _customers(group: np.ndarray, user: np.ndarray, groups: int) -> np.ndarray:
    """Distinct users per group. Events come by user, so this sort is nearly done already."""
    pairs = np.sort(user.astype(np.int64) << 32 | group)
    return np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] & 0xFFFFFFFF, minlength=groups)
