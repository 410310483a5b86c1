"""Second step: puts one bucket's events in order, splits them, and counts what they name."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from afra.data.sequences.counts import Coded, save_tallies
from afra.data.sequences.plan import Chunk, Plan
from afra.data.sequences.reader import Intake
from afra.data.sequences.shard import MICROSECONDS
from afra.data.sources.problems import Problems
from afra.data.sources.sources import connect
from afra.data.sources.tables import PLACE, mask
from afra.schemas.sequences import DAY, MISSING, Part
from afra.schemas.summary import Problem

LEAVE_LAST_TARGETS = 3  # one each for training, validation and the test


@dataclass
class Bucket:
    number: int
    users: int = 0
    cases: int = 0
    trained_targets: int = 0
    times: tuple[int, ...] = ()  # its first and last
    problems: list[Problem] = field(default_factory=list)


def order_bucket(keyed: tuple[int, Iterable[Chunk]], intake: Intake, plan: Plan) -> Bucket:
    """Saves the events with codes of the bucket's own, since the catalogue does not exist yet."""
    number, problems = keyed[0], intake.problems()
    table = _within_days(_gather(keyed[1], intake), intake, plan, problems)
    if not len(table):
        return Bucket(number, problems=problems.listed())
    users, user = _users(table)
    order = _order(user, table)
    user = np.repeat(np.arange(len(users), dtype=np.int32), lengths := np.bincount(user))
    coded = {key: _coded(table[key], order) for key in ("item", "action", *intake.contexts) if key in intake.columns}
    time = table["time"].to_numpy()[order] // MICROSECONDS if intake.timed else np.zeros(len(user), np.int64)
    entity = table["entity"].to_numpy()[order] if "entity" in intake.columns else np.zeros(len(user), np.int8)
    target = entity == 0
    if (actions := intake.config.recommend.actions) is not None:
        counted = mask(pc.is_in(coded["action"].values, value_set=pa.array(actions, pa.string())))
        target &= np.append(counted, False)[coded["action"].codes]
    cut = plan.test_day
    part = _leave_last(target, lengths) if cut is None else (time // DAY >= cut) * np.int8(Part.TEST)
    trained = part == Part.TRAIN
    place = table[PLACE].to_numpy()[order]
    for ids in (Coded(users["id"].combine_chunks(), user), coded["item"]):
        _note_rounded(ids, place, problems)
    codes = save_tallies(intake, number, coded, entity, user, trained, place)
    intake.save(f"events-{number}", pa.table({**codes, "entity": entity, "time": time, "target": target, "part": part}))
    intake.save(f"users-{number}", users.append_column("length", pa.array(lengths, pa.int32())))
    cases, targets = int((target & (part == Part.TEST)).sum()), int((target & trained).sum())
    return Bucket(number, len(users), cases, targets, (int(time.min()), int(time.max())), problems.listed())


def _gather(chunks: Iterable[Chunk], intake: Intake) -> pa.Table:
    """In the order of files and rows, for any one user."""
    tables = []
    for chunk in sorted(chunks):
        with (intake.scratch / chunk.name).open("rb", buffering=0) as file:
            schema = pa.ipc.read_schema(pa.py_buffer(file.read(chunk.header)))
            file.seek(chunk.start)
            messages = pa.ipc.MessageReader.open_stream(file.read(chunk.end - chunk.start))
        tables.append(pa.Table.from_batches([pa.ipc.read_record_batch(message, schema) for message in messages]))
    return pa.concat_tables(tables).combine_chunks()


def _within_days(table: pa.Table, intake: Intake, plan: Plan, problems: Problems) -> pa.Table:
    if not intake.timed:
        return table
    time, place = table["time"].to_numpy(), table[PLACE].to_numpy()
    early, late = time < min(plan.days) * DAY * MICROSECONDS, time >= (max(plan.days) + 1) * DAY * MICROSECONDS
    for reason, bad in (
        ("outside_window", early),
        ("outside_window" if intake.config.split.last_day else "stray_time", late),
    ):
        problems.note(reason, place[bad], time[bad].view("datetime64[us]").astype("datetime64[s]").__getitem__)
    return table.filter(pa.array(~(early | late))) if problems.found else table


def _users(table: pa.Table) -> tuple[pa.Table, np.ndarray]:
    """The users by hash and id, an order that no arrangement of the input changes, and each event's row in it."""
    encoded = table["user"].chunk(0).dictionary_encode()
    codes = encoded.indices.to_numpy()
    hashes = np.empty(len(encoded.dictionary), np.uint32)
    hashes[codes] = table["hash"].to_numpy()
    users = pa.table({"hash": hashes, "id": encoded.dictionary})
    order = pc.sort_indices(users, [("hash", "ascending"), ("id", "ascending")]).to_numpy()
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order))
    return users.take(order), rank[codes]


def _order(user: np.ndarray, table: pa.Table) -> np.ndarray:
    keys = {key: table[key] for key in ("time", "order") if key in table.column_names}
    rows = pa.table({"user": user, **keys, "row": np.arange(len(user), dtype=np.int32)})
    with connect() as database:
        by = ", ".join(f'"{key}"' for key in rows.column_names)
        return database.from_arrow(rows).order(by).select('"row"').fetchnumpy()["row"]


def _coded(column: pa.ChunkedArray, order: np.ndarray) -> Coded:
    encoded = column.chunk(0).dictionary_encode()
    return Coded(encoded.dictionary, encoded.indices.fill_null(MISSING).to_numpy()[order])


def _note_rounded(ids: Coded, place: np.ndarray, problems: Problems) -> None:
    if pc.any(pc.match_substring(ids.values, "E+")).as_py():
        rounded = mask(pc.match_substring_regex(ids.values, r"^-?\d([.,]\d+)?E\+\d\d$"))[ids.codes]
        problems.note("rounded_id", place[rounded], ids.values.take(ids.codes[rounded]).__getitem__)


def _leave_last(target: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    seen = np.cumsum(target, dtype=np.int32)
    at_end = seen[np.cumsum(lengths) - 1]
    still_to_come = np.repeat(at_end, lengths) - seen
    enough = np.repeat(np.diff(at_end, prepend=0) >= LEAVE_LAST_TARGETS, lengths)
    return (enough * (Part.TEST - np.minimum(still_to_come, Part.TEST))).astype(np.int8)
