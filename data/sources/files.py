"""Finds the files that a config's paths stand for."""

import glob

from upath import UPath

from afra.schemas.config.root import Config
from afra.schemas.errors import InputError
from afra.schemas.files import locate

FORMATS = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
}


def input_files(config: Config) -> list[UPath]:
    """Every file that SequenceGen reads, once each."""
    paths = [config.events.path]
    for entity in config.entities.values():
        paths += [table.path for table in (entity, entity.members) if table and table.path]
    return list(dict.fromkeys(file for path in paths for file in table_files(path)))


def table_files(path: str) -> list[UPath]:
    """The files of a file, folder or glob, by name. Folders are searched to any depth."""
    location = locate(path)
    try:
        files = {file for match in _matches(location) for file in _files_in(match)}
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None
    if not files:
        raise InputError(f"{path}: {'the folder holds no files' if location.is_dir() else 'no such file'}")
    return sorted(files, key=str)


def file_format(file: UPath) -> str | None:
    return next((FORMATS[suffix.lower()] for suffix in reversed(file.suffixes) if suffix.lower() in FORMATS), None)


def _matches(location: UPath) -> list[UPath]:
    # The pattern starts below the deepest folder that exists, whose own name may hold brackets.
    if not glob.has_magic(location.path):
        return [location] if location.exists() else []
    base = next(folder for folder in (location, *location.parents) if folder.exists())
    pattern = "/".join(location.parts[len(base.parts) :])
    return [match for match in base.glob(pattern) if _is_data(match, base)] if pattern else [location]


def _files_in(match: UPath) -> list[UPath]:
    if not match.is_dir():
        return [match]
    return [file for file in match.rglob("*") if _is_data(file, match) and file.is_file()]


def _is_data(file: UPath, base: UPath) -> bool:
    """Leaves out what Spark, Excel and desktops put beside the data: _SUCCESS, .crc and lock files."""
    return not any(part.startswith(("_", ".", "~$")) and "=" not in part for part in file.parts[len(base.parts) :])
