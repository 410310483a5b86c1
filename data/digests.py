"""Digests of what a step depends on, to tell whether earlier work still holds."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from afra.data.sources.files import files_of
from afra.schemas.catalogue import Catalogue
from afra.schemas.config.root import Config
from afra.schemas.config.tables import Table
from afra.schemas.dataset import Dataset
from afra.schemas.files import is_local
from afra.storage.handover import Handover
from afra.storage.output import Output

_LAYERS = ("schemas", "storage", "data", "models", "serving", "evaluation", "components", "pipeline")
_DIGESTS_FILE = "digest.txt"


class TableDigests(NamedTuple):
    events: str  # with those that the live service handed over, and the code that reads them
    rest: str

    def __str__(self) -> str:
        return f"{self.events}-{self.rest}"

    @staticmethod
    def parse(text: str) -> "TableDigests":
        events, _, rest = text.partition("-")
        return TableDigests(events, rest)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def files_digest(paths: Iterable[UPath]) -> str:
    """By content on a disk. An object store's own record of an object changes with every write, and costs no read."""
    return digest(*[(str(path), _content(path) if is_local(path) else path.fs.ukey(path.path)) for path in paths])


def table_digests(config: Config, output: Output) -> TableDigests:
    handed = []
    for file in Handover(output.live).files():
        with suppress(FileNotFoundError):  # the service has just dropped it
            handed.append(files_digest([file]))
    events, *others = config.tables
    event_files = files_of(events)
    other_files = {file for table in others for file in files_of(table)} - set(event_files)
    return TableDigests(
        events=digest(files_digest(event_files), handed, code_digest()),
        rest=digest(files_digest(sorted(other_files, key=str)), unseen_changes(config.tables)),
    )


def unseen_changes(tables: Iterable[Table]) -> str:
    """A warehouse's table may have changed with nothing to show for it, so it gives a new text each time."""
    return uuid4().hex if any(table.in_warehouse for table in tables) else ""


def write_digests(dataset: Dataset, digests: TableDigests) -> None:
    (dataset.folder / _DIGESTS_FILE).write_text(str(digests))


def read_digests(dataset: Dataset) -> TableDigests:
    return TableDigests.parse((dataset.folder / _DIGESTS_FILE).read_text())


def catalogue_digest(catalogue: Catalogue) -> str:
    """By value, so that a catalogue read back from its files has the same."""
    state = hashlib.sha256()
    for entity in catalogue.entities:
        for name in sorted(entity.table.column_names):
            state.update(f"{entity.name}/{name}".encode())
            for array in _flat_arrays(entity.table[name].combine_chunks()):
                state.update(array.tobytes())
    vocabularies = {column: vocabulary.values for column, vocabulary in catalogue.context.items()}
    return digest(state.hexdigest(), catalogue.actions.values, vocabularies, catalogue.negative_actions)


@cache
def code_digest() -> str:
    """The source itself, since a checkout changes without its version number."""
    found = [path for layer in _LAYERS for path in sorted(Path(str(files(f"afra.{layer}"))).rglob("*"))]
    return digest(*[_content(path) for path in found if path.is_file() and "__pycache__" not in path.parts])


def _content(path: Path) -> str:
    state = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            state.update(block)
    return state.hexdigest()


def _flat_arrays(cells: pa.Array) -> Iterator[np.ndarray]:
    """All that a column says. Its own buffers will not do: they hold arbitrary bytes under nulls and beyond slices."""
    yield cells.is_valid().to_numpy(zero_copy_only=False)
    cells = cells.drop_null()
    if pa.types.is_list(cells.type):
        yield cells.value_lengths().to_numpy()
        yield from _flat_arrays(cells.flatten())
    elif pa.types.is_string(cells.type):
        yield pc.binary_length(cells).to_numpy()
        whole = pc.binary_join(pa.ListArray.from_arrays([0, len(cells)], cells), "")
        yield np.frombuffer(whole[0].as_buffer(), np.uint8)
    else:
        yield cells.to_numpy(zero_copy_only=False)
