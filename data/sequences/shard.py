"""First step: reads event files, leaves out unusable rows, and writes the rest grouped by a hash of the user.

The batches go to scratch files, and only their addresses through Beam's shuffle, which a local runner holds in memory.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from afra.data.sequences.reader import Intake
from afra.data.sources.problems import Problems
from afra.data.sources.tables import PLACE, read_file
from afra.schemas.sequences import DAY
from afra.schemas.summary import Problem

SHARD_BITS = 9
SPILL_ROWS = 2**20
MICROSECONDS = 10**6


class Spill(NamedTuple):
    """A scratch file: a schema, then a batch for each shard, the users whose hashes start with the same bits."""

    name: str
    offsets: list[int]  # of each shard, and of the end


@dataclass
class Scan:
    spills: list[Spill]
    days: Counter[int]  # events per day since 1970; all on day 0 in a log without times
    problems: list[Problem]


def scatter(task: range, intake: Intake) -> Scan:
    problems, scan = intake.problems(), Scan([], Counter(), [])
    for table in _usable_events(task, intake, problems):
        days = table["time"].to_numpy() // (DAY * MICROSECONDS) if intake.timed else np.zeros(len(table), int)
        counts = np.bincount(days - days.min())
        scan.days.update({int(day + days.min()): int(counts[day]) for day in counts.nonzero()[0]})
        scan.spills.append(_spill(table, f"spill-{task.start:07}-{len(scan.spills):07}", intake))
    scan.problems = problems.listed()
    return scan


def _usable_events(task: range, intake: Intake, problems: Problems) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    rows = 0
    for index in task:
        for batch in read_file(
            intake.files[index], index, intake.config.events, intake.columns, problems, hashed="user"
        ):
            held.append(_usable(batch, intake, problems))
            rows += len(held[-1])
            if rows >= SPILL_ROWS:
                yield pa.Table.from_batches(held)
                held, rows = [], 0
    if rows:
        yield pa.Table.from_batches(held)


def _usable(batch: pa.RecordBatch, intake: Intake, problems: Problems) -> pa.RecordBatch:
    """A row with several faults counts under the first."""
    for key in ("user", "item", "time" if intake.timed else "order"):
        if batch[key].null_count:
            bad = batch.filter(batch[key].is_null())
            problems.note(f"missing_{key}", bad[PLACE].to_numpy(), lambda at, bad=bad: _row_text(bad, at, intake))  # type: ignore[misc]
            batch = batch.filter(batch[key].is_valid())
    if "entity" not in intake.columns:
        return batch
    entity = pc.index_in(batch["entity"], value_set=pa.array(intake.entities)).cast(pa.int8())
    if entity.null_count:
        bad = batch.filter(entity.is_null())
        problems.note("unknown_entity", bad[PLACE].to_numpy(), lambda at: bad["entity"][at].as_py() or "")
    batch = pa.RecordBatch.from_pydict({**dict(zip(batch.schema.names, batch.columns, strict=True)), "entity": entity})
    return batch.filter(entity.is_valid()) if entity.null_count else batch


def _row_text(batch: pa.RecordBatch, at: int, intake: Intake) -> str:
    return ", ".join(f"{intake.columns[key].name}={batch[key][at].as_py() or ''}" for key in ("user", "item"))


def _spill(table: pa.Table, name: str, intake: Intake) -> Spill:
    shard = (table["hash"].to_numpy() >> (32 - SHARD_BITS)).astype(np.uint16)
    (batch,) = table.combine_chunks().take(np.argsort(shard, kind="stable")).to_batches()
    start = 0
    with (intake.scratch / name).open("wb") as file:
        offsets = [file.write(memoryview(batch.schema.serialize()))]
        for count in np.bincount(shard, minlength=2**SHARD_BITS).tolist():
            offsets.append(
                offsets[-1] + (file.write(memoryview(batch.slice(start, count).serialize())) if count else 0)
            )
            start += count
    return Spill(name, offsets)
