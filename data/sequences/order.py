"""Second step: cleans and orders one bucket's events, and counts what they name."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from afra.data.sequences.baskets import in_order
from afra.data.sequences.columns import EventColumns
from afra.data.sequences.counts import save_counts
from afra.data.sequences.handed import without_overlap
from afra.data.sequences.negatives import mark_negatives
from afra.data.sequences.plan import IngestionPlan
from afra.data.sequences.reader import EventReader
from afra.data.sequences.scripted import find_scripted
from afra.data.sequences.spills import Bucket, read_bucket
from afra.data.sequences.split import leave_last_folds
from afra.data.sources.placeholders import is_placeholder
from afra.data.sources.problems import Problems
from afra.data.sources.tables import PLACE, mask
from afra.data.validation.doubts import IdSurvey
from afra.schemas.sequences import DAY, MICROSECONDS, MISSING
from afra.schemas.summary import Problem

SAVED = ("entity", "time", "basket", "value", "scripted", "target", "fold")


@dataclass
class OrderedBucket:
    number: int
    problems: list[Problem]
    users: int = 0
    user_ids: IdSurvey = field(default_factory=IdSurvey)


def order_bucket(bucket: Bucket, plan: IngestionPlan, reader: EventReader) -> OrderedBucket:
    """Saves the events with codes of the bucket's own, since the catalogue does not exist yet."""
    problems, recommend = reader.problems(), reader.config.recommend
    table = without_overlap(read_bucket(bucket, reader), plan.period.clocked, reader, problems)
    table = _kept(table, plan, reader, problems)
    if not len(table):
        return OrderedBucket(bucket.number, problems.listed())
    users, events = _as_columns(table, reader)
    del table
    mark_negatives(events, recommend)
    events = in_order(events, plan.instant_baskets, problems)
    events["time"] = events["time"] // MICROSECONDS
    events["target"] = (events["entity"] == 0) & ~events["negative"]
    if recommend.actions is not None:
        counted = mask(pc.is_in(events.values["action"], value_set=pa.array(recommend.actions, pa.string())))
        events["target"] &= np.append(counted, False)[events["action"]]
    if plan.leave_last:
        events["fold"] = leave_last_folds(events, whole_baskets="basket" in reader.columns)
    else:
        events["fold"] = ((plan.period.end - events["time"]) // DAY).astype(np.int32)
    events["scripted"] = find_scripted(events, len(reader.config.entities), plan.leave_last)
    _note_rounded_ids(events, problems)
    codes = save_counts(events, bucket.number, reader)
    lengths = np.bincount(events["user"])
    reader.save(f"events-{bucket.number}", pa.table(codes | {role: events[role] for role in SAVED}))
    reader.save(f"users-{bucket.number}", users.append_column("length", pa.array(lengths, pa.int32())))
    return OrderedBucket(bucket.number, problems.listed(), len(users), IdSurvey.of(users["id"], pa.array(lengths)))


def _kept(table: pa.Table, plan: IngestionPlan, reader: EventReader, problems: Problems) -> pa.Table:
    """Without the events that the plan leaves out."""
    place, left_out = table[PLACE].to_numpy(), np.zeros(len(table), bool)
    if plan.placeholder_users:
        left_out = mask(is_placeholder(table["user"], plan.placeholder_users))
        problems.note("placeholder_user", place[left_out], table["user"].filter(pa.array(left_out)).__getitem__)
    time = table["time"].to_numpy() // MICROSECONDS if reader.timed else np.zeros(len(table), np.int64)
    too_late = "outside_window" if reader.config.split.last_day else "stray_time"
    reasons = [("outside_window", time < plan.period.start), (too_late, time > plan.period.end)]
    if reader.handover:  # its own events come without the forgotten users
        forgotten = reader.handover.deletions().covers(table["user"], time)
        reasons.append(("deleted_user", forgotten & (place < reader.first_handed_place)))
    for reason, rows in reasons:
        rows &= ~left_out
        problems.note(reason, place[rows], time[rows].view("datetime64[s]").__getitem__)
        left_out = left_out | rows
    return (table.filter(pa.array(~left_out)) if left_out.any() else table).combine_chunks()


def _as_columns(table: pa.Table, reader: EventReader) -> tuple[pa.Table, EventColumns]:
    """The users by hash and id, an order that no arrangement of the input changes, and the events as numbers."""
    events = EventColumns({}, {"action": pa.array([], pa.string())})
    absent = {"time": np.int64(0), "entity": np.int8(0), "action": np.int32(MISSING), "value": np.float32("nan")}
    for role in table.column_names:
        cells = table[role].chunk(0)
        if cells.type == pa.string():
            encoded = cells.dictionary_encode()
            events[role], events.values[role] = encoded.indices.fill_null(MISSING).to_numpy(), encoded.dictionary
        else:
            events[role] = (cells.fill_null(np.inf) if role == "order" else cells).to_numpy(zero_copy_only=False)
    events.arrays |= {role: np.full(len(table), value) for role, value in absent.items() if role not in events}
    events["value"] = events["value"].astype(np.float32)
    if "basket" in reader.columns:  # baskets of one instant follow their ids, shorter ones first as numbers do
        ids = events.values["basket"]
        _recode(events, "basket", pa.table({"length": pc.binary_length(ids), "id": ids}))
    hashes = np.empty(len(events.values["user"]), np.uint32)
    hashes[events["user"]] = events.arrays.pop("hash")
    return _recode(events, "user", pa.table({"hash": hashes, "id": events.values["user"]})), events


def _recode(events: EventColumns, role: str, keys: pa.Table) -> pa.Table:
    """Makes the role's codes follow the order of `keys`, which has a row per value. Returns `keys` in that order."""
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy()
    rank = np.full(len(order) + 1, MISSING, np.int32)
    rank[order] = np.arange(len(order))
    events[role], events.values[role] = rank[events[role]], events.values[role].take(order)
    return keys.take(order)


def _note_rounded_ids(events: EventColumns, problems: Problems) -> None:
    for role in ("user", "item"):
        ids = events.values[role]
        if pc.any(pc.match_substring(ids, "E+")).as_py():
            rows = np.flatnonzero(mask(pc.match_substring_regex(ids, r"^-?\d([.,]\d+)?E\+\d\d$"))[events[role]])
            problems.note("rounded_id", events[PLACE][rows], events.text(role, rows).__getitem__)
