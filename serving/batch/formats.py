"""The table of lists, a row per user and rank, and the files that it is written as."""

from collections.abc import Callable, Iterable
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq
from upath import UPath

from afra.schemas.errors import AfraError, InputError

SCHEMA = pa.schema({"user_id": pa.string(), "rank": pa.int32(), "item_id": pa.string(), "score": pa.float32()})
Writer = Callable[[IO[bytes], Iterable[pa.RecordBatch]], None]


def list_rows(users: pa.Array, classes: np.ndarray, scores: np.ndarray) -> pa.RecordBatch:
    """From the graph's outputs, without their padding."""
    if not np.isfinite(scores).all():
        raise AfraError("no lists are written: some of the model's scores are not finite numbers")
    items = pa.array(classes.ravel(), pa.string())
    user, place = np.indices(classes.shape, np.int32).reshape(2, -1)
    rows = pa.record_batch([users.take(user).cast(pa.string()), place + 1, items, scores.ravel()], schema=SCHEMA)
    return rows.filter(pc.not_equal(items, ""))


def writer_for(destination: UPath) -> Writer:
    writers: dict[str, Writer] = {".parquet": _write_parquet, ".csv": _write_csv}
    if destination.suffix.lower() not in writers or destination.is_dir():
        raise InputError(f"{destination}: expected the name of a file that ends in .parquet or .csv")
    return writers[destination.suffix.lower()]


def _write_parquet(file: IO[bytes], batches: Iterable[pa.RecordBatch]) -> None:
    with pq.ParquetWriter(file, SCHEMA, use_dictionary=["user_id", "rank", "item_id"]) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _write_csv(file: IO[bytes], batches: Iterable[pa.RecordBatch]) -> None:
    with csv.CSVWriter(file, SCHEMA) as writer:
        for batch in batches:
            user, rank, item, score = batch.columns
            writer.write_batch(pa.record_batch([_as_text(user), rank, _as_text(item), score], schema=SCHEMA))


def _as_text(ids: pa.Array) -> pa.Array:
    """Puts ' before what a spreadsheet would run as a formula, and before ' itself, so that it can be undone."""
    risky = pc.match_substring_regex(ids, r"^(['\t\r\n]|\s*[=+@-])")
    if not pc.any(risky).as_py():
        return ids
    risky = pc.and_not(risky, pc.match_substring_regex(ids, r"^-\d+$"))
    return pc.if_else(risky, pc.binary_join_element_wise("'", ids, ""), ids)
