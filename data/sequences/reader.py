"""What every step of ingestion knows before an event is read, and how the steps hand over tables."""

from dataclasses import dataclass

import pyarrow as pa
from upath import UPath

from afra.data.sources.files import table_files
from afra.data.sources.problems import Problems
from afra.data.sources.sources import plain_name
from afra.data.sources.tables import Column, column_names
from afra.schemas.config.root import Config
from afra.schemas.config.tables import DEFAULT_TIME
from afra.schemas.errors import InputError

TASK_BYTES = 2**26  # small files are read together, up to this size


@dataclass(frozen=True)
class EventReader:
    config: Config
    files: list[UPath]
    columns: dict[str, Column]  # by role: user, item, time and so on, and context:<column>
    scratch: UPath  # every worker can reach it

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

    def problems(self) -> Problems:
        return Problems("events", self.files)

    def tasks(self) -> list[range]:
        """Runs of indices into `files`."""
        starts, size = [0], 0
        for index, file in enumerate(self.files):
            if size > TASK_BYTES:
                starts.append(index)
                size = 0
            size += file.stat().st_size
        return [range(start, end) for start, end in zip(starts, [*starts[1:], len(self.files)], strict=True)]

    def save(self, name: str, table: pa.Table) -> None:
        with (self.scratch / name).open("wb") as file, pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)

    def load(self, name: str) -> pa.Table:
        return pa.ipc.open_stream((self.scratch / name).read_bytes()).read_all()


def prepare(config: Config, scratch: UPath) -> EventReader:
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
            f"`split.test_days`, `window_days` and `last_day` need times, and {events.path} has no column "
            f"`{DEFAULT_TIME}`: name it in `events.time`, or use `split: {{leave_last: true}}`"
        )
    scratch.mkdir(parents=True, exist_ok=True)
    return EventReader(config, table_files(events.path), columns, scratch)
