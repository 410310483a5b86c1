"""A file as text: unpacked, decoded, and with every kind of line end as a line feed."""

import codecs
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

import fsspec
from upath import UPath

from afra.schemas.errors import InputError

MAX_LINE = 2**21  # bytes


@contextmanager
def open_text(file: UPath, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    compression = fsspec.utils.infer_compression(file.name.lower())
    with file.fs.open(file.path, "rb") as packed:
        if compression == "zip":
            archive = zipfile.ZipFile(packed)
            names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
            if len(names) != 1:
                raise InputError(f"{file} holds {len(names)} files: unpack it, and give the table's own path")
            binary = io.BufferedReader(archive.open(names[0]))  # type: ignore[arg-type]
        else:
            binary = io.BufferedReader(fsspec.compression.compr[compression](packed, mode="rb"))
        wide = binary.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        try:
            yield io.TextIOWrapper(binary, encoding or ("utf-16" if wide else "utf-8-sig"))
        except UnicodeError as error:
            hint = "set the table's `encoding`, such as cp1252 for a file from Excel on Windows"
            raise InputError(f"{file} is not {encoding or 'UTF-8'} text ({error}): {hint}") from None


def blocks_of(text: io.TextIOBase) -> Iterator[str]:
    """Whole lines, about MAX_LINE characters at a time."""
    return iter(lambda: text.read(MAX_LINE) + text.readline(MAX_LINE), "")
