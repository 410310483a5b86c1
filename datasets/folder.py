"""A folder of tables with their config, which never replaces files that it did not write."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from afra.schemas.errors import InputError

CONFIG = "afra.yaml"
SOURCE = "SOURCE.txt"


@contextmanager
def fresh_folder(folder: UPath, patterns: Iterable[str], source: str, config: str) -> Iterator[None]:
    """The body writes the files that `patterns` match. The config comes last, so a cut-off folder cannot be run.

    The first line of `source` marks the folder as one that the same writer may fill again.
    """
    try:
        present = [path for pattern in (CONFIG, *patterns) for path in folder.glob(pattern)]
        if (folder / SOURCE).exists():
            foreign = [] if (folder / SOURCE).read_bytes().startswith(source.encode().splitlines()[0]) else [SOURCE]
        else:
            foreign = [path.name for path in present]
        if foreign:
            raise InputError(f"{folder} already holds {foreign[0]}, which would be replaced: choose another folder")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / SOURCE).write_bytes(source.encode())
        for path in present:
            path.unlink()
        yield
        (folder / CONFIG).write_bytes(config.encode())
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error}") from None


def write_parquet(path: UPath, tables: Iterable[pa.Table]) -> None:
    rest = iter(tables)
    first = next(rest)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], rest):
            writer.write_table(table, row_group_size=1 << 18)
