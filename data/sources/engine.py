"""DuckDB, which parses every table."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import Path

import duckdb

_OFFLINE = dict.fromkeys(("autoinstall_known_extensions", "autoload_known_extensions"), False)


def connect() -> duckdb.DuckDBPyConnection:
    connection = _shared_database().cursor()
    # With a larger buffer, DuckDB's threads read on while Python works on the last batch.
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET streaming_buffer_size = '32MB'")
    return connection


@cache
def _shared_database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={**_OFFLINE, "enable_external_file_cache": False, "temp_directory": ""})


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@dataclass
class Workspace:
    """Where a source is opened."""

    database: duckdb.DuckDBPyConnection
    folder: Path  # temporary, for unpacked and converted copies
    expected: list[str]  # names of columns, which tell a header from a title above it
    preview: bool  # the first rows are enough
    originals: dict[str, str] = field(default_factory=dict)  # what each copy is a copy of, for messages
    _numbers: count = field(default_factory=count)

    def new_file(self, original: str, suffix: str = "") -> Path:
        path = self.folder / f"{next(self._numbers):07}{suffix}"
        self.originals[str(path)] = original
        return path


@dataclass
class Malformed:
    """The lines of a text file that have the wrong number of cells."""

    count: int
    first_row: int  # from 0
    first_text: str


@dataclass
class Relation:
    """An open source, as something to select from."""

    name: str  # for messages
    database: duckdb.DuckDBPyConnection
    sql: str  # what follows FROM
    columns: list[tuple[str, str, str]]  # name, SQL expression, DuckDB type. An empty file has none
    separator: str = ""  # of delimited text
    # To be called after reading, with the number of rows if they were all read. It raises if any may have been lost.
    verify: Callable[[int | None], Malformed | None] = lambda rows: None

    @property
    def names(self) -> list[str]:
        return [name for name, _, _ in self.columns]


def typed_relation(name: str, sql: str, workspace: Workspace) -> Relation:
    """With the columns that DuckDB finds in `sql`."""
    described = workspace.database.execute(f"SELECT * FROM {sql} LIMIT 0").description or []
    columns = [(column, f"#{n}", str(stored)) for n, (column, stored, *_) in enumerate(described, 1)]
    return Relation(name, workspace.database, sql, columns)
