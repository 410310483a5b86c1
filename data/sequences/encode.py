"""Last step: gives one bucket's events the catalogue's codes, and writes them as a TFRecord file of `Sequences`."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from afra.data.sequences.counts import load_counts
from afra.data.sequences.plan import IngestionPlan
from afra.data.sequences.reader import EventReader
from afra.data.sequences.records import as_record
from afra.data.sequences.split import HeldOut
from afra.schemas.catalogue import Catalogue
from afra.schemas.dataset import Dataset
from afra.schemas.sequences import MISSING, Sequences


def save_codes(catalogue: Catalogue, reader: EventReader) -> None:
    """The catalogue's ids and vocabularies alone, so that no worker has to load its features."""
    vocabularies = [pa.array(one.values, pa.string()) for one in (catalogue.actions, *catalogue.context.values())]
    for number, values in enumerate([*(entity.ids for entity in catalogue.entities), *vocabularies]):
        reader.save(f"codes-{number}", pa.table({"value": values}))


def encode_bucket(task: tuple[int, HeldOut], plan: IngestionPlan, reader: EventReader, dataset: Dataset) -> None:
    bucket, held_out = task
    events, users = reader.load(f"events-{bucket}"), reader.load(f"users-{bucket}")
    items, entities = load_counts(reader, "item", bucket), len(reader.config.entities)
    rows = np.zeros(len(items), np.int32)
    for entity in range(entities):
        own = items["entity"].to_numpy() == entity
        rows[own] = _codes(items["value"].filter(pa.array(own)), entity, reader)
    coded = np.empty((len(events), 1 + len(reader.contexts)), np.int32)
    for column, role in enumerate(["action", *reader.contexts]):
        codes = _codes(load_counts(reader, role, bucket)["value"], entities + column, reader)
        coded[:, column] = np.append(codes, MISSING)[events[role].to_numpy()]
    arrays = {name: events[name].to_numpy() for name in ("entity", "time", "basket", "value", "scripted", "target")}
    arrays |= {"item": rows[events["item"].to_numpy()], "action": coded[:, 0], "context": coded[:, 1:]}
    arrays["part"] = held_out.parts(events["fold"].to_numpy())
    ids, lengths = users["id"].combine_chunks(), users["length"].to_numpy()
    starts = np.concatenate([[0], np.cumsum(lengths)])
    block = users["hash"].to_numpy().astype(np.int64) >> (32 - plan.block_bits)
    edges = np.flatnonzero(np.diff(block, prepend=-1, append=-1))
    with (dataset.records_folder / f"sequences-{bucket:05}.tfrecord").open("wb") as file:
        for first, end in pairwise(edges):
            span = {name: array[starts[first] : starts[end]] for name, array in arrays.items()}
            span["basket"] = span["basket"] - np.repeat(arrays["basket"][starts[first:end]], lengths[first:end])
            file.write(as_record(Sequences(ids.take(np.arange(first, end)), lengths[first:end], **span)))


def _codes(values: pa.ChunkedArray, number: int, reader: EventReader) -> np.ndarray:
    """Hashes the bucket's values, which are few, and runs the catalogue's past them."""
    found = pc.index_in(reader.load(f"codes-{number}")["value"], value_set=values).fill_null(-1).to_numpy()
    codes = np.full(len(values) + 1, MISSING, np.int32)
    codes[found] = np.arange(len(found))
    return codes[:-1]
