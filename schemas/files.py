"""The file layer. Every path goes through it, so each may be local or a URL such as gs://bucket/shop."""

import os
from typing import TypeVar

import msgspec
from upath import UPath

from afra.schemas.errors import InputError

Location = str | os.PathLike[str]
T = TypeVar("T")


def locate(path: Location, folder: Location = ".") -> UPath:
    """An absolute path or URL; a relative `path` starts at `folder`."""
    found = UPath(path)
    return found if found.protocol or found.is_absolute() else UPath(folder).absolute() / str(path)


def is_local(path: UPath) -> bool:
    """On this machine's disk, where `path.path` is a name that any library can open."""
    return path.protocol in ("", "file", "local")


def write_json(path: UPath, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def read_json(path: UPath, shape: type[T]) -> T:
    return msgspec.json.decode(path.read_bytes(), type=shape)


def read_stored(path: UPath, shape: type[T], remedy: str) -> T:
    """Reads JSON that an earlier run wrote. If it is damaged, the error names the file and the `remedy`."""
    try:
        return read_json(path, shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged ({error}): {remedy}") from None
