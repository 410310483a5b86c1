"""First step: reads event files, leaves out unusable rows, and spills the rest by a hash of the user."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from afra.data.sequences.identity import UserSizes
from afra.data.sequences.period import hourly_counts
from afra.data.sequences.reader import EventReader
from afra.data.sequences.spills import Spill, stable_hash, write_spill
from afra.data.sources.placeholders import NO_ID, NO_USER, is_placeholder, without_placeholders
from afra.data.sources.problems import Problems
from afra.data.sources.tables import PLACE, read_file, with_column
from afra.schemas.summary import Problem

SPILL_ROWS = 2**20


@dataclass
class Scan:
    """What one task read."""

    spills: list[Spill] = field(default_factory=list)
    hours: list[pa.Table] = field(default_factory=list)  # `hourly_counts` of each spill
    user_sizes: UserSizes = field(default_factory=UserSizes)
    problems: list[Problem] = field(default_factory=list)


def shard_files(task: range, reader: EventReader) -> Scan:
    """In a log with sessions, shards by session, so that the next step finds each one's owner."""
    problems, scan = reader.problems(), Scan()
    for events in _usable_events(task, reader, problems):
        hashes = stable_hash(events.select(["user"]))
        scan.user_sizes.count(events["user"], hashes)
        if "session" in reader.columns:
            hashes = stable_hash(pa.table({"key": pc.coalesce(events["session"], events["user"])}))
        name = f"spill-{task.start:07}-{len(scan.spills):07}"
        scan.spills.append(write_spill(with_column(events, "hash", hashes), name, reader))
        scan.hours.append(hourly_counts(events))
    scan.problems = problems.listed()
    return scan


def _usable_events(task: range, reader: EventReader, problems: Problems) -> Iterator[pa.Table]:
    """Tables of about SPILL_ROWS events."""
    held: list[pa.RecordBatch] = []
    rows = 0
    for index in task:
        for batch in read_file(reader.files[index], index, reader.config.events, reader.columns, problems):
            held.append(batch)
            rows += len(batch)
            if rows >= SPILL_ROWS:
                yield from _usable(pa.Table.from_batches(held), reader, problems)
                held, rows = [], 0
    if rows:
        yield from _usable(pa.Table.from_batches(held), reader, problems)


def _usable(events: pa.Table, reader: EventReader, problems: Problems) -> Iterator[pa.Table]:
    """The usable rows, if there are any. A row with several faults counts under the first."""

    def leave_out(reason: str, faulty: pa.ChunkedArray, shown: tuple[str, ...] = ("user", "item")) -> pa.Table:
        if not pc.any(faulty).as_py():
            return events
        rows = events.filter(faulty)

        def example(at: int) -> str:
            return ", ".join(f"{reader.columns[role].name}={rows[role][at].as_py() or ''}" for role in shown)

        problems.note(reason, rows[PLACE].to_numpy(), example)
        return events.filter(pc.invert(faulty))

    for role, words in (("session", NO_USER), ("basket", NO_ID)):
        if role in reader.columns:
            events = with_column(events, role, without_placeholders(events[role], words))
    if "session" in reader.columns:
        events = with_column(events, "user", without_placeholders(events["user"], NO_USER))
        events = leave_out("missing_user", pc.and_(events["user"].is_null(), events["session"].is_null()))
    else:
        events = leave_out("missing_user", events["user"].is_null())
        events = leave_out("placeholder_user", is_placeholder(events["user"], NO_USER))
    for role in ("item", "time" if reader.timed else "order"):
        events = leave_out(f"missing_{role}", events[role].is_null())
    if "entity" in reader.columns:
        names = pa.array(reader.config.entity_names)
        events = leave_out("unknown_entity", pc.invert(pc.is_in(events["entity"], value_set=names)), ("entity",))
        events = with_column(events, "entity", pc.index_in(events["entity"], value_set=names).cast(pa.int8()))
    if len(events):
        yield events
