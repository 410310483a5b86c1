"""Last step: gives one bucket's events the catalogue's codes, and writes them as a TFRecord file of `Sequences`."""

import struct
from itertools import pairwise

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from afra.data.sequences.counts import load_tally
from afra.data.sequences.plan import Plan
from afra.data.sequences.reader import Intake
from afra.schemas.catalogue import Catalogue
from afra.schemas.dataset import Dataset
from afra.schemas.sequences import MISSING, Sequences


def save_codes(catalogue: Catalogue, intake: Intake) -> None:
    """The catalogue's ids and vocabularies alone, so that no worker has to load its features."""
    vocabularies = [pa.array(one.values, pa.string()) for one in (catalogue.actions, *catalogue.context.values())]
    for number, values in enumerate([*(entity.ids for entity in catalogue.entities), *vocabularies]):
        intake.save(f"codes-{number}", pa.table({"value": values}))


def encode_bucket(bucket: int, intake: Intake, plan: Plan, dataset: Dataset) -> None:
    events, users = intake.load(f"events-{bucket}"), intake.load(f"users-{bucket}")
    items, entities = load_tally(intake, "item", bucket), len(intake.entities)
    rows = np.zeros(len(items), np.int32)
    for entity in range(entities):
        own = items["entity"].to_numpy() == entity
        rows[own] = _codes(items["value"].filter(pa.array(own)), entity, intake)
    coded = np.full((len(events), 1 + len(intake.contexts)), MISSING, np.int32)
    for column, key in enumerate(["action", *intake.contexts]):
        if key in intake.columns:
            codes = _codes(load_tally(intake, key, bucket)["value"], entities + column, intake)
            coded[:, column] = np.append(codes, MISSING)[events[key].to_numpy()]
    arrays = {name: events[name].to_numpy() for name in ("entity", "time", "target", "part")}
    arrays |= {"item": rows[events["item"].to_numpy()], "action": coded[:, 0], "context": coded[:, 1:]}
    arrays |= {"basket": np.arange(len(events), dtype=np.int32), "scripted": np.zeros(len(events), bool)}
    arrays["value"] = np.full(len(events), np.nan, np.float32)
    ids, lengths = users["id"].combine_chunks(), users["length"].to_numpy()
    starts = np.concatenate([[0], np.cumsum(lengths)])
    block = users["hash"].to_numpy().astype(np.int64) >> (32 - plan.block_bits)
    edges = np.flatnonzero(np.diff(block, prepend=-1, append=-1))
    with (dataset.records_folder / f"sequences-{bucket:05}.tfrecord").open("wb") as file:
        for first, end in pairwise(edges):
            span = {name: array[starts[first] : starts[end]] for name, array in arrays.items()}
            file.write(frame(Sequences(ids.take(np.arange(first, end)), lengths[first:end], **span).to_bytes()))


def frame(record: bytes) -> bytes:
    """A TFRecord: the length and the bytes, each followed by its masked CRC-32C."""
    length = struct.pack("<Q", len(record))
    return b"".join([length, _checksum(length), record, _checksum(record)])


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _codes(values: pa.ChunkedArray, number: int, intake: Intake) -> np.ndarray:
    """Hashes the bucket's values, which are few, and runs the catalogue's past them."""
    found = pc.index_in(intake.load(f"codes-{number}")["value"], value_set=values).fill_null(-1).to_numpy()
    codes = np.empty(len(values) + 1, np.int32)
    codes[found] = np.arange(len(found))
    return codes[:-1]
