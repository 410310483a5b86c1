"""First step: reads the events, leaves out unusable rows, and spills the rest by a hash of the user."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from afra.data.sequences.handed import handed_events
from afra.data.sequences.identity import UserSizes
from afra.data.sequences.period import hourly_counts
from afra.data.sequences.reader import EventReader
from afra.data.sequences.spills import Spill, stable_hash, write_spill
from afra.data.sources.placeholders import NO_ID, NO_USER, is_placeholder, without_placeholders
from afra.data.sources.problems import Problems
from afra.data.sources.small_files import read_sources
from afra.data.sources.tables import PLACE, with_column
from afra.schemas.summary import Problem
from afra.storage.handover import Handover

SPILL_ROWS = 2**20


@dataclass
class Scan:
    """What one task read."""

    spills: list[Spill] = field(default_factory=list)
    by_session: bool = False  # so that the next step finds each session's owner
    handed: bool = False  # by the service
    hours: list[pa.Table] = field(default_factory=list)  # `hourly_counts` of each spill
    user_sizes: UserSizes = field(default_factory=UserSizes)
    problems: list[Problem] = field(default_factory=list)


def shard_events(task: range | Handover, reader: EventReader) -> Scan:
    problems = reader.problems()
    if isinstance(task, Handover):
        scan, first, batches = Scan(by_session=True, handed=True), len(reader.sources), handed_events(task, reader)
    else:
        scan, first = Scan(by_session="session" in reader.columns), task.start
        batches = read_sources({n: reader.sources[n] for n in task}, reader.config.events, reader.columns, problems)
    for events in _in_tables(batches):
        if not len(events := _usable(events, reader, problems)):
            continue
        hashes = stable_hash(events.select(["user"]))
        scan.user_sizes.count(events["user"], hashes)
        if scan.by_session:
            hashes = stable_hash(pa.table({"key": pc.coalesce(events["session"], events["user"])}))
        name = f"spill-{first:07}-{len(scan.spills):07}"
        scan.spills.append(write_spill(with_column(events, "hash", hashes), name, reader))
        scan.hours.append(hourly_counts(events))
    scan.problems = problems.listed()
    return scan


def _in_tables(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Of about SPILL_ROWS rows each."""
    held: list[pa.RecordBatch] = []
    rows = 0
    for batch in batches:
        held.append(batch)
        rows += len(batch)
        if rows >= SPILL_ROWS:
            yield pa.Table.from_batches(held)
            held, rows = [], 0
    if rows:
        yield pa.Table.from_batches(held)


def _usable(events: pa.Table, reader: EventReader, problems: Problems) -> pa.Table:
    """A row with several faults counts under the first."""

    def leave_out(reason: str, faulty: pa.ChunkedArray, shown: tuple[str, ...] = ("user", "item")) -> pa.Table:
        if not pc.any(faulty).as_py():
            return events
        rows = events.filter(faulty)

        def example(at: int) -> str:
            return ", ".join(f"{reader.columns[role].name}={rows[role][at].as_py() or ''}" for role in shown)

        problems.note(reason, rows[PLACE].to_numpy(), example)
        return events.filter(pc.invert(faulty))

    for role, words in (("session", NO_USER), ("basket", NO_ID)):
        if role in events.column_names:
            events = with_column(events, role, without_placeholders(events[role], words))
    if "session" in events.column_names:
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
    return events
