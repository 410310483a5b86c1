"""The output folder: what lies where in it, and how a file or folder appears there whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from uuid import uuid4

from upath import UPath

from afra.schemas.files import Location, is_local, locate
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

    def withdrawn(self, model: str) -> UPath:
        """Names the trainings that were rolled back."""
        return self.folder / "withdrawn" / f"{model}.json"

    @property
    def logs(self) -> UPath:
        """Numbered copies of the sequences that the served models were trained on."""
        return self.folder / "log"

    @property
    def live(self) -> UPath:
        """The live service's own: its store, and the events that it hands to the next run."""
        return self.folder / "live"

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
    def text_cache(self) -> UPath:
        """What a sentence encoder made of the items' texts."""
        return self.work / "text"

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


def files_in(path: UPath) -> list[UPath]:
    """The file itself, or every file under the folder, without an object store's folder markers."""
    path.fs.invalidate_cache()
    root = path.path.rstrip("/")
    found = path.fs.find(root, detail=True)
    names = [name for name, info in found.items() if info["type"] == "file" and not name.endswith("/")]
    inside = sorted(name.removeprefix(root + "/") for name in names if name != root)
    return [path / name for name in inside] if inside else [path] * len(names)


def copy(source: UPath, destination: UPath, last: str = GRAPH_FILE) -> None:
    """Copies a file or a folder. The file named `last` comes last, so that its presence shows a whole copy."""
    files = files_in(source)
    if not files:
        raise FileNotFoundError(f"{source} does not exist")
    for file in sorted(files, key=lambda file: file.name == last):
        _copy_file(file, destination.joinpath(*file.parts[len(source.parts) :]))


def _copy_file(source: UPath, target: UPath) -> None:
    """Never streams into an object store, where an upload is committed even if reading its source fails."""
    if is_local(target):
        target.parent.mkdir(parents=True, exist_ok=True)
    if is_local(source) and is_local(target):
        shutil.copyfile(source.path, target.path)
    elif source.protocol == target.protocol:
        source.fs.cp_file(source.path, target.path)  # on the server
    elif is_local(source):
        target.fs.put_file(source.path, target.path)
    elif is_local(target):
        source.fs.get_file(source.path, target.path)
    else:
        with tempfile.NamedTemporaryFile() as between:
            source.fs.get_file(source.path, between.name)
            target.fs.put_file(between.name, target.path)


def remove(path: UPath) -> None:
    if path.exists():
        path.fs.rm(path.path, recursive=True)


def publish(staged: UPath, destination: UPath, last: str = GRAPH_FILE) -> None:
    """Puts a finished file or folder in its place.

    A disk renames it in one step. An object store has no rename, but each object appears whole, and nothing reads
    a folder before its `last` file is there.
    """
    if not is_local(destination):
        copy(staged, destination, last)
        return
    for file in files_in(staged):
        with file.open("rb") as written:
            os.fsync(written.fileno())  # or a power cut could keep the name and lose the content
    destination.parent.mkdir(parents=True, exist_ok=True)
    os.replace(staged.path, destination.path)
