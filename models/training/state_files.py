"""The file that holds all that a model has learned."""

import numpy as np
from upath import UPath

from afra.models.features.keys import State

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
