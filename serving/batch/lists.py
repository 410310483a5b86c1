"""A list for every user, asked of the exported model on Beam: the paper's AFRA-Batch."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from afra.data.sequences.generate import local_pipeline
from afra.schemas.dataset import Dataset
from afra.schemas.request import DEFAULT_K
from afra.schemas.sequences import Sequences
from afra.serving.batch.every_user import Question, answers
from afra.serving.batch.formats import scratch_beside, write_table
from afra.serving.client.recommender import Recommender

SCHEMA = pa.schema({"user_id": pa.string(), "rank": pa.int32(), "item_id": pa.string(), "score": pa.float32()})


def write_lists(
    model: UPath | Recommender,
    dataset: Dataset,
    destination: UPath,
    k: int | None = None,
    now: int | None = None,
    make_pipeline: Callable[[], beam.Pipeline] = local_pipeline,
    fields: Mapping[str, Any] | None = None,
) -> None:
    """Asks with each user's whole history and last context, at `now` (by default the clock's time).

    `fields` go into every request, and `k` is by default that of the carousel that they name. `destination` is a
    .parquet or .csv file.
    """
    fields = fields or {}
    with scratch_beside(destination) as scratch:
        recommender = model if isinstance(model, Recommender) else Recommender(model)
        if k is None:
            k = recommender.card.signature.carousels.get(fields.get("carousel", ""), {}).get("k", DEFAULT_K)
        question = Question(k, int(time.time()) if now is None else now, fields, _list_rows, SCHEMA)
        write_table(answers(recommender, dataset, question, scratch, make_pipeline), SCHEMA, scratch, destination)


def _list_rows(block: Sequences, users: np.ndarray, classes: np.ndarray, scores: np.ndarray) -> pa.Table:
    """A row per user and rank, without the padding."""
    items = pa.array(classes.ravel(), pa.string())
    row, place = np.indices(classes.shape, np.int32).reshape(2, -1)
    ids = block.users.take(users[row]).cast(pa.string())
    return pa.table([ids, place + 1, items, scores.ravel()], schema=SCHEMA).filter(pc.not_equal(items, ""))
