"""Where a table's rows come from. A new kind of source is a class like `FileSource`, and a line in `sources_of`."""

import csv
import errno
import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import duckdb
from upath import UPath

from afra.data.sources.engine import Relation, Workspace, connect
from afra.data.sources.files import table_files
from afra.data.sources.formats import open_file
from afra.data.sources.query import QuerySource
from afra.data.sources.warehouses import BigQuerySource, DatabaseSource
from afra.schemas.config.tables import Reading, Table
from afra.schemas.errors import InputError

_UNREADABLE = (duckdb.Error, OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, csv.Error)


class Source(Protocol):
    """As much of a table as one worker reads."""

    @property
    def name(self) -> str: ...

    def size(self) -> int | None:
        """In bytes, where that is known without reading it."""

    def open(self, workspace: Workspace) -> Relation: ...


@dataclass(frozen=True)
class FileSource:
    file: UPath
    reading: Reading

    @property
    def name(self) -> str:
        return str(self.file)

    def size(self) -> int:
        return self.file.stat().st_size

    def open(self, workspace: Workspace) -> Relation:
        return open_file(self.file, self.reading, workspace)


def sources_of(table: Table) -> list[Source]:
    """In the order of their rows."""
    if table.database:
        return [DatabaseSource(table)]
    if table.bigquery:
        return [BigQuerySource(table)]
    if table.query:
        return [QuerySource(table)]
    return [FileSource(file, table) for file in table_files(table.path)]


@contextmanager
def open_source(source: Source, expected: Iterable[str], preview: bool = False) -> Iterator[Relation]:
    """`expected` and `preview` are the Workspace's. A fault of the source, also while it is read, is an InputError."""
    with tempfile.TemporaryDirectory(prefix="afra-") as folder, connect() as database:
        workspace = Workspace(database, Path(folder), list(expected), preview)
        try:
            yield source.open(workspace)
        except _UNREADABLE as error:
            full_disk = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            if full_disk or isinstance(error, duckdb.OutOfMemoryException):
                raise
            cause = str(error).partition("\n")[0]
            for copy, original in workspace.originals.items():
                cause = cause.replace(copy, UPath(original).name)
            raise InputError(f"{source.name} cannot be read: {cause[:400]}") from None
