"""The output folder: what lies where in it, and how a file or folder appears there whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from uuid import uuid4

from upath import UPath

from afra.schemas.files import Location, locate
from afra.schemas.model_card import GRAPH_FILE


@dataclass(frozen=True)
class Output:
    folder: UPath

    @staticmethod
    def at(location: Location) -> "Output":
        folder = locate(location)
        return Output(UPath(folder.path) if is_local(folder) else folder)  # SQLite takes no file:// URL

    def serving(self, model: str) -> UPath:
        return self.folder / "serving" / model

    def evaluated(self, model: str) -> UPath:
        return self.folder / "evaluated" / model

    def lists(self, suffix: str) -> UPath:
        return self.folder / f"lists.{suffix}"

    @property
    def tensorboard(self) -> UPath:
        return self.folder / "tensorboard"

    @property
    def accepted_data(self) -> UPath:
        return self.folder / "accepted_data.json"

    @property
    def work(self) -> UPath:
        """TFX's root. Nothing in it is needed between runs, except to reuse their steps."""
        return self.folder / "pipeline"

    def checkpoints(self, model: str) -> UPath:
        return self.work / "checkpoints" / model

    @property
    def staging(self) -> UPath:
        return self.work / "staging"

    @contextmanager
    def scratch(self) -> Iterator[UPath]:
        """A temporary folder on the output's own file system, so that what is made in it can be renamed into place."""
        folder = self.staging / uuid4().hex
        folder.mkdir(parents=True, exist_ok=True)
        try:
            yield folder
        finally:
            remove(folder)

    def write(self, path: UPath, content: bytes) -> None:
        with self.scratch() as scratch:
            (scratch / path.name).write_bytes(content)
            publish(scratch / path.name, path)


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file", "local")


def files_in(path: UPath) -> list[UPath]:
    """The file itself, or every file under the folder. A SavedModel's graph comes last."""
    found = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
    return sorted(found, key=lambda file: (file.name == GRAPH_FILE, str(file)))


def copy(source: UPath, destination: UPath) -> None:
    for file in files_in(source):
        target = destination.joinpath(*file.parts[len(source.parts) :])
        target.parent.mkdir(parents=True, exist_ok=True)
        with file.open("rb") as reader, target.open("wb") as writer:
            shutil.copyfileobj(reader, writer, 1 << 24)


def remove(path: UPath) -> None:
    if path.exists():
        path.fs.rm(path.path, recursive=True)


def publish(staged: UPath, destination: UPath) -> None:
    """Puts a finished file or folder in its place.

    A disk renames it in one step. An object store has no rename, but each object appears whole, and nothing loads
    a SavedModel before its graph is there.
    """
    if not is_local(destination):
        copy(staged, destination)
        return
    for file in files_in(staged):
        with file.open("rb") as written:
            os.fsync(written.fileno())  # or a power cut could keep the name and lose the content
    destination.parent.mkdir(parents=True, exist_ok=True)
    os.replace(staged.path, destination.path)
