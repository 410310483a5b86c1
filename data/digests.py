"""Digests of what a step depends on, to tell whether earlier work still holds."""

import hashlib
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from pathlib import Path

from upath import UPath

from afra.data.sources.files import input_files
from afra.schemas.config.root import Config
from afra.schemas.files import is_local

_LAYERS = ("schemas", "storage", "data", "models", "serving", "evaluation", "components", "pipeline")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def files_digest(paths: Iterable[UPath]) -> str:
    """By content on a disk. An object store's own record of an object changes with every write, and costs no read."""
    return digest(*[(str(path), _content(path) if is_local(path) else path.fs.ukey(path.path)) for path in paths])


def data_digest(config: Config) -> str:
    return digest(files_digest(input_files(config)), code_digest())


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
