"""Reads many small CSV files as one, since DuckDB takes longer to plan a query than to read such a file."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from afra.data.sources.delimited import read_delimited
from afra.data.sources.engine import Relation, Workspace
from afra.data.sources.files import file_format
from afra.data.sources.problems import ROW_BITS, Problems
from afra.data.sources.sources import FileSource, Source
from afra.data.sources.tables import PLACE, Column, read_source, with_column
from afra.data.sources.text import open_text
from afra.schemas.config.tables import Reading
from afra.schemas.errors import InputError

SMALL = 2**18  # bytes


def read_sources(
    sources: Mapping[int, Source], reading: Reading, columns: Mapping[str, Column], problems: Problems
) -> Iterator[pa.RecordBatch]:
    """As `read_source` of each in turn, by its index."""
    small = {index: one for index, one in sources.items() if isinstance(one, FileSource) and _is_small_csv(one)}
    if len(sources) == len(small) > 1 and (table := _read_joined(small, reading, columns)):
        yield from table.to_batches()
        return
    for index, source in sources.items():
        yield from read_source(source, index, reading, columns, problems)


@dataclass
class _Joined:
    """Files that share their first line, which is kept once."""

    files: list[FileSource]
    name: str = "small files"
    rows: list[int] = field(default_factory=list)  # of each file, once they are open

    def size(self) -> None:
        return None

    def open(self, workspace: Workspace) -> Relation:
        reading, headers, bodies = self.files[0].reading, set(), []
        for source in self.files:
            with open_text(source.file, reading.encoding) as text:
                headers.add("" if reading.columns else text.readline())
                body = text.read(4 * SMALL)
                if text.read(1) or len(headers) > 1:
                    raise InputError("they are not small once unpacked, or not alike")
            bodies.append(body if body.endswith("\n") or not body else f"{body}\n")
        self.rows = [body.count("\n") for body in bodies]
        return read_delimited(self.name, io.StringIO("".join([*headers, *bodies])), reading, workspace)


def _is_small_csv(source: FileSource) -> bool:
    return (source.reading.format or file_format(source.file)) == "csv" and source.size() <= SMALL


def _read_joined(files: dict[int, FileSource], reading: Reading, columns: Mapping[str, Column]) -> pa.Table | None:
    """None unless every line is a faultless row. A fault is then found again, and reported, in its own file."""
    joined = _Joined(list(files.values()))
    try:
        batches = list(read_source(joined, 0, reading, columns, problems=None))
    except InputError:
        return None
    if not batches or sum(map(len, batches)) != sum(joined.rows):
        return None
    places = [np.arange(rows) + (index << ROW_BITS) for index, rows in zip(files, joined.rows, strict=True)]
    return with_column(pa.Table.from_batches(batches), PLACE, np.concatenate(places))
