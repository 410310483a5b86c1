"""A list for every user, asked of the exported model on Beam: the paper's AFRA-Batch."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any
from uuid import uuid4

import apache_beam as beam
import numpy as np
import pyarrow as pa
from upath import UPath

from afra.data.sequences.generate import local_pipeline
from afra.data.sequences.records import read_blocks
from afra.schemas.dataset import Dataset
from afra.schemas.errors import InputError
from afra.schemas.request import DEFAULT_K
from afra.schemas.sequences import MISSING, Sequences
from afra.serving.batch.formats import SCHEMA, list_rows, writer_for
from afra.serving.client.recommender import Recommender
from afra.serving.client.request_builder import THREADS, RequestWriter, batched
from afra.storage.output import publish, remove

log = logging.getLogger(__name__)

HISTORY_FIELDS = ("item_id", "entity", "action", "timestamp")
_ROWS_AT_ONCE = 2**20
_loaded: dict[str, Recommender] = {}  # by job: a worker in the caller's process need not load the model again


def write_lists(
    model: UPath | Recommender,
    dataset: Dataset,
    destination: UPath,
    k: int = DEFAULT_K,
    now: int | None = None,
    make_pipeline: Callable[[], beam.Pipeline] = local_pipeline,
    fields: Mapping[str, Any] | None = None,
) -> None:
    """Asks with each user's whole history and last context, at `now` (by default the clock's time).

    `fields` go into every request, and replace the user's context where they name it. `destination` is a .parquet
    or .csv file, which appears whole or not at all.
    """
    write, fields = writer_for(destination), fields or {}
    if own := sorted({*HISTORY_FIELDS, "k", "now"} & set(fields)):
        raise InputError(f"`{own[0]}` cannot be one of the fields that every user's request shares")
    now = int(time.time()) if now is None else now
    recommender = model if isinstance(model, Recommender) else Recommender(model)
    recommender.recommend([{**fields, "k": k, "now": now}])  # a bad field is refused before a cluster starts
    trained, logged = recommender.card.entities, dataset.catalogue.names
    if len(trained + logged) > 2 and not (len(logged) > 1 and set(logged) <= set(trained)):
        raise InputError(f"the model knows the entities {', '.join(trained)}, and the config has {', '.join(logged)}")
    staging = destination.parent / f".{destination.name}.{uuid4().hex}"
    parts = [(file, str(staging / f"{number}.arrow")) for number, file in enumerate(dataset.record_files)]
    log.info(f"Asking {recommender.folder} for every user's list")
    try:
        staging.mkdir(parents=True, exist_ok=True)
        _loaded[staging.name] = recommender
        ask = _Ask(staging.name, str(recommender.folder), str(dataset.folder), k, now, dict(fields))
        with make_pipeline() as pipeline:
            pipeline | beam.Create(parts) | beam.ParDo(ask)
        with (staging / "lists").open("wb") as file:
            write(file, _read_parts([part for _, part in parts]))
        publish(staging / "lists", destination)
    finally:
        _loaded.pop(staging.name, None)
        remove(staging)


class _Ask(beam.DoFn):
    """Turns one file of records into one part. A retry writes the same part again."""

    def __init__(self, job: str, model: str, dataset: str, k: int, now: int, fields: dict[str, Any]) -> None:
        self._job, self._model, self._dataset, self._k, self._now, self._fields = job, model, dataset, k, now, fields

    def setup(self) -> None:
        catalogue = Dataset(UPath(self._dataset)).catalogue
        self._recommender = _loaded.get(self._job) or Recommender(self._model)
        self._writer = RequestWriter(catalogue)
        self._replaced = np.array([column in self._fields for column in catalogue.context], bool)
        self._shared = self._recommender.encode(self._fields) if self._fields else b""

    def process(self, element: tuple[str, str]) -> Iterator[str]:
        records, part = element
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with (
            ThreadPoolExecutor(THREADS) as pool,
            UPath(part).open("wb") as file,
            pa.ipc.new_stream(file, SCHEMA, options=options) as writer,
        ):
            for block in read_blocks([records]):
                for rows in self._lists(block, pool):
                    writer.write_table(rows.combine_chunks())
        yield part

    def _lists(self, block: Sequences, pool: ThreadPoolExecutor) -> Iterator[pa.Table]:
        block = replace(block, context=np.where(self._replaced, MISSING, block.context))
        by_length = np.argsort(block.lengths, kind="stable")  # histories of one length need little padding
        for users in np.array_split(by_length, 1 + len(by_length) * self._k // _ROWS_AT_ONCE):
            last = (block.starts + block.lengths - 1)[users]
            requests = self._writer.requests(block, last, last + 1, now=self._now, k=self._k)
            # Serialized protocol buffers merge when they are joined.
            answers = pool.map(self._recommender.run, batched(request + self._shared for request in requests))
            ids, rows = block.users.take(users), []
            for classes, scores in answers:
                rows.append(list_rows(ids, classes, scores))
                ids = ids[len(classes) :]
            yield pa.Table.from_batches(rows, SCHEMA)


def _read_parts(parts: Sequence[str]) -> Iterator[pa.RecordBatch]:
    for part in parts:
        with UPath(part).open("rb") as file:
            yield from pa.ipc.open_stream(file)
