"""The files that batch jobs write: Parquet, or CSV that is safe to open in a spreadsheet."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq
from upath import UPath

from afra.schemas.errors import InputError
from afra.storage.output import publish, remove


def check_destination(destination: UPath) -> None:
    if destination.suffix.lower() not in (".parquet", ".csv") or destination.is_dir():
        raise InputError(f"{destination}: expected the name of a file that ends in .parquet or .csv")


@contextmanager
def scratch_beside(destination: UPath) -> Iterator[UPath]:
    """A hidden folder in the same store, so that a cluster's workers can reach it too."""
    check_destination(destination)
    scratch = destination.parent / f".{destination.name}.{uuid4().hex}"
    try:
        scratch.mkdir(parents=True, exist_ok=True)
        yield scratch
    finally:
        remove(scratch)


def write_table(batches: Iterable[pa.RecordBatch], schema: pa.Schema, scratch: UPath, destination: UPath) -> None:
    """The file appears whole or not at all."""
    write = _write_csv if destination.suffix.lower() == ".csv" else _write_parquet
    with (scratch / "whole").open("wb") as file:
        write(file, batches, schema)
    publish(scratch / "whole", destination)


def _write_parquet(file: IO[bytes], batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> None:
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(file, schema, use_dictionary=repeating) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _write_csv(file: IO[bytes], batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> None:
    with csv.CSVWriter(file, schema) as writer:
        for batch in batches:
            columns = [_as_text(column) if column.type == pa.string() else column for column in batch.columns]
            writer.write_batch(pa.record_batch(columns, schema=schema))


def _as_text(ids: pa.Array) -> pa.Array:
    """Puts ' before what a spreadsheet would run as a formula, and before ' itself, so that it can be undone."""
    risky = pc.match_substring_regex(ids, r"^(['\t\r\n]|\s*[=+@-])")
    if not pc.any(risky).as_py():
        return ids
    risky = pc.and_not(risky, pc.match_substring_regex(ids, r"^-\d+$"))
    return pc.if_else(risky, pc.binary_join_element_wise("'", ids, ""), ids)
