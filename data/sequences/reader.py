"""What every step of ingestion knows before an event is read, and how the steps hand over tables."""

from dataclasses import dataclass
from itertools import pairwise

import pyarrow as pa
from upath import UPath

from afra.data.sources.names import plain_name
from afra.data.sources.problems import ROW_BITS, Problems
from afra.data.sources.sentence_encoder import require_extra
from afra.data.sources.sources import Source, sources_of
from afra.data.sources.tables import Column, column_names
from afra.schemas.config.root import Config
from afra.schemas.config.tables import DEFAULT_TIME
from afra.schemas.errors import InputError
from afra.storage.handover import Handover

TASK_BYTES = 2**26  # small files are read together, up to this size
TASK_FILES = 256  # and this number


@dataclass(frozen=True)
class EventReader:
    config: Config
    sources: list[Source]
    columns: dict[str, Column]  # by role: user, item, time and so on, and context:<column>
    scratch: UPath  # every worker can reach it
    handover: Handover | None  # what `afra serve` has left for this run

    @property
    def timed(self) -> bool:
        return "time" in self.columns

    @property
    def contexts(self) -> list[str]:
        return [key for key in self.columns if key.startswith("context:")]

    @property
    def coded(self) -> list[str]:
        """The roles whose values the catalogue gives codes."""
        return ["item", "action", *self.contexts]

    @property
    def first_handed_place(self) -> int:
        """The service's events count as one more source, after the export's."""
        return len(self.sources) << ROW_BITS

    def problems(self) -> Problems:
        handed = [str(self.handover.folder)] if self.handover else []
        return Problems("events", [*(source.name for source in self.sources), *handed])

    def tasks(self) -> list[range | Handover]:
        """What is read together: runs of indices into `sources`, and the service's events."""
        starts, size = [0], 0
        for index, source in enumerate(self.sources):
            if size > TASK_BYTES:
                starts.append(index)
                size = 0
            size += max(source.size() or 0, TASK_BYTES // TASK_FILES)
        runs = [range(start, end) for start, end in pairwise([*starts, len(self.sources)])]
        return [*runs, self.handover] if self.handover else [*runs]

    def save(self, name: str, table: pa.Table) -> None:
        with (self.scratch / name).open("wb") as file, pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)

    def load(self, name: str) -> pa.Table:
        return pa.ipc.open_stream((self.scratch / name).read_bytes()).read_all()


def prepare(config: Config, scratch: UPath, handover: UPath | None = None) -> EventReader:
    if config.encodes_text:
        require_extra()
    events, split = config.events, config.split
    columns = {"user": Column(events.user), "item": Column(events.item), "time": Column(events.time, "microseconds")}
    for role in ("order", "value", "quantity"):
        if name := getattr(events, role):
            columns[role] = Column(name, "number")
    for role in ("action", "entity", "basket", "session"):
        if name := getattr(events, role):
            columns[role] = Column(name)
    columns |= {f"context:{name}": Column(name) for name in events.context}
    if events.order and events.time == DEFAULT_TIME:
        found = column_names(events, [name for column in columns.values() for name in column.names])
        if DEFAULT_TIME not in map(plain_name, found):
            del columns["time"]
    if "time" not in columns and (split.test_days or split.window_days or split.last_day):
        raise InputError(
            f"`split.test_days`, `window_days` and `last_day` need times, and {events.label} has no column "
            f"`{DEFAULT_TIME}`: name it in `events.time`, or use `split: {{leave_last: true}}`"
        )
    scratch.mkdir(parents=True, exist_ok=True)
    handed = Handover(handover) if handover and Handover(handover).files() else None
    return EventReader(config, sources_of(events), columns, scratch, handed)
