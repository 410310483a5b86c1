"""The file that holds all that a model has learned."""

from zipfile import BadZipFile

import numpy as np
from upath import UPath

from afra.models.features.keys import State
from afra.schemas.errors import InputError

STATE = "assets.extra/state.npz"


def read_state(path: UPath) -> State:
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return dict(arrays)
    except (FileNotFoundError, BadZipFile, EOFError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged ({error}): restore it, or train the model again") from None


def write_state(path: UPath, state: State) -> None:
    """Whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        np.savez(file, **state)
    path.fs.mv(partial.path, path.path)
