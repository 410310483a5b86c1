"""Groups events by a hash, through scratch files.

Only the files' addresses pass through Beam, whose local runner would hold a shuffle of the events in memory.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from afra.data.sequences.reader import EventReader
from afra.data.sources.engine import connect

SHARD_BITS = 9


class Spill(NamedTuple):
    """A scratch file with a batch for each shard: the events whose hashes start with the same bits."""

    name: str
    schema: pa.Schema
    offsets: list[int]  # of each shard, and of the end


class Bucket(NamedTuple):
    """Neighbouring shards, which one worker takes at once."""

    number: int
    chunks: list[tuple[str, pa.Schema, int, int]]  # a spill's name and schema, and where the bucket's bytes lie in it


def stable_hash(columns: pa.Table) -> np.ndarray:
    """[rows] uint32, the same in every process."""
    names = [f"c{number}" for number in range(columns.num_columns)]
    with connect() as database:
        rows = database.from_arrow(columns.rename_columns(names))
        mixed = f"hash(hash({', '.join(names)}))" if len(names) > 1 else "hash(c0)"
        return rows.select(f"({mixed} >> 32)::UINTEGER AS hash").fetchnumpy()["hash"]


def write_spill(events: pa.Table, name: str, reader: EventReader) -> Spill:
    """Shards by the column `hash`."""
    shard = (events["hash"].to_numpy() >> (32 - SHARD_BITS)).astype(np.uint16)
    (batch,) = events.combine_chunks().take(np.argsort(shard, kind="stable")).to_batches()
    start, offsets = 0, [0]
    with (reader.scratch / name).open("wb") as file:
        for count in np.bincount(shard, minlength=2**SHARD_BITS).tolist():
            size = file.write(memoryview(batch.slice(start, count).serialize())) if count else 0
            offsets.append(offsets[-1] + size)
            start += count
    return Spill(name, batch.schema, offsets)


def buckets_of(spills: list[Spill], bucket_bits: int) -> list[Bucket]:
    """The buckets that hold any event."""
    buckets: dict[int, Bucket] = {}
    for name, schema, offsets in sorted(spills, key=lambda spill: spill.name):
        for number, (start, end) in enumerate(pairwise(offsets[:: 2 ** (SHARD_BITS - bucket_bits)])):
            if end > start:
                buckets.setdefault(number, Bucket(number, [])).chunks.append((name, schema, start, end))
    return [buckets[number] for number in sorted(buckets)]


def read_bucket(bucket: Bucket, reader: EventReader) -> pa.Table:
    """One request per chunk, which an object store's client makes side by side."""
    names, schemas, starts, ends = zip(*bucket.chunks, strict=True)
    paths = [(reader.scratch / name).path for name in names]
    tables = []
    for schema, chunk in zip(schemas, reader.scratch.fs.cat_ranges(paths, list(starts), list(ends)), strict=True):
        if isinstance(chunk, Exception):
            raise chunk
        messages = pa.ipc.MessageReader.open_stream(chunk)
        tables.append(pa.Table.from_batches([pa.ipc.read_record_batch(message, schema) for message in messages]))
    return pa.concat_tables(tables, promote=True).combine_chunks()  # the service's events have columns of their own
