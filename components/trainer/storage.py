"""A model's folder: the SavedModel, its card, and the state from which a later model carries on."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from afra.models.keys import State
from afra.models.learner import Learner
from afra.schemas.model_card import EMBEDDINGS, ModelCard, write_card
from afra.serving.export import export

STATE = "assets.extra/state.npz"


def read_state(path: UPath) -> State:
    with path.open("rb") as file, np.load(file) as arrays:
        return dict(arrays)


def write_state(path: UPath, state: State) -> None:
    """Whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        np.savez(file, **state)
    path.fs.mv(partial.path, path.path)


def write_model(learner: Learner, card: ModelCard, destination: UPath) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = UPath(scratch if destination.protocol else destination)
        export(learner.scorer(), learner.task, Path(folder.path))
        write_state(folder / STATE, learner.whole_state())
        if (vectors := learner.embeddings()) is not None:
            cells = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
            table = pa.table({"id": learner.task.catalogue.target.ids, "embedding": cells})
            pq.write_table(table, (folder / EMBEDDINGS).path, compression="none", use_dictionary=False)
        write_card(folder, card)
        if destination.protocol:
            destination.fs.put(f"{scratch}/", destination.path, recursive=True)
