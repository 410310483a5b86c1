"""Opens one file of a table as something that DuckDB can select from."""

import codecs
import csv
import errno
import io
import itertools
import re
import tempfile
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import duckdb
import fsspec
from upath import UPath

from afra.data.sources.cells import literal
from afra.data.sources.files import FORMATS, file_format
from afra.schemas.config.tables import Reading
from afra.schemas.errors import InputError

MAX_LINE = 2**21  # bytes
HEADER_WITHIN = 50  # lines
_OPENING_QUOTE = re.compile(r'[,;\t|\n]"[^",;|\s]')
_CSV = f"""quote='"', escape='"', comment='', header=true, max_line_size={MAX_LINE}, hive_partitioning=false"""


@dataclass
class Source:
    file: UPath
    database: duckdb.DuckDBPyConnection
    relation: str
    columns: list[tuple[str, str, str]]  # name in the file, SQL expression, DuckDB type
    separator: str = ""  # of a delimited file
    skip: int = 0  # lines above the header

    def malformed(self) -> tuple[int, int, str] | None:
        """After reading: how many lines had the wrong number of cells, and the row and text of the first."""
        if not self.separator:
            return None
        rejects = r"FROM reject_errors WHERE NOT regexp_full_match(csv_line, '[\s,;|]*')"
        fatal = f"SELECT line, error_message {rejects} AND error_type::VARCHAR NOT LIKE '%COLUMNS' ORDER BY line"
        if fault := self.database.execute(fatal).fetchone():  # an open quote swallows an unknown number of rows
            raise InputError(f"{self.file}, line {fault[0]:,}: {fault[1]}")
        found = self.database.execute(f"SELECT count(DISTINCT line), min(line), arg_min(csv_line, line) {rejects}")
        count, line, text = found.fetchall()[0]
        return (count, line - self.skip - 2, text.strip()) if count else None


def plain_name(name: str) -> str:
    """What `User ID`, `user_id` and `userId` have in common."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def connect() -> duckdb.DuckDBPyConnection:
    connection = _database().cursor()
    # With a larger buffer, DuckDB's threads read on while Python works on the last batch.
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET streaming_buffer_size = '32MB'")
    return connection


@contextmanager
def open_source(file: UPath, reading: Reading, expected: Iterable[str]) -> Iterator[Source]:
    """`expected` are column names, which tell the header from a title above it. Faults become InputErrors."""
    with tempfile.TemporaryDirectory(prefix="afra-") as folder, connect() as database:
        copy = Path(folder, "table")
        try:
            source = _open(file, reading, expected, copy, database)
            source.columns += _partitions(file, {name for name, _, _ in source.columns})
            yield source
        except UnicodeError as error:
            hint = "set the table's `encoding`, such as cp1252 for a file from Excel on Windows"
            raise InputError(f"{file} is not {reading.encoding or 'UTF-8'} text ({error}): {hint}") from None
        except (duckdb.Error, OSError, EOFError, zlib.error, zipfile.BadZipFile, csv.Error) as error:
            if isinstance(error, duckdb.OutOfMemoryException) or getattr(error, "errno", None) in (
                errno.ENOSPC,
                errno.EDQUOT,
            ):
                raise
            cause = str(error).replace(str(copy), file.name).partition("\n")[0]
            raise InputError(f"{file} cannot be read: {cause[:400]}") from None


@cache
def _database() -> duckdb.DuckDBPyConnection:
    settings = ("autoinstall_known_extensions", "autoload_known_extensions", "enable_external_file_cache")
    return duckdb.connect(config={**dict.fromkeys(settings, False), "temp_directory": ""})


def _open(
    file: UPath, reading: Reading, expected: Iterable[str], copy: Path, database: duckdb.DuckDBPyConnection
) -> Source:
    form = reading.format or file_format(file) or ("csv" if file.suffix.lower() in (".zip", ".gz") else None)
    if form is None:
        raise InputError(f"{file}: expected a name that ends in {', '.join(FORMATS)}; else set the table's `format`")
    path = literal(str(copy))
    if form == "parquet":
        if file.protocol in ("", "file", "local"):
            copy.symlink_to(file.path)  # DuckDB would take brackets in the name for a pattern
        else:
            file.fs.get_file(file.path, str(copy))
        relation = f"read_parquet({path}, hive_partitioning=false)"
        described = database.execute(f"DESCRIBE FROM {relation}").fetchall()
        return Source(file, database, relation, [(row[0], f"#{n}", row[1]) for n, row in enumerate(described, 1)])
    with _text(file, reading) as text, copy.open("w", encoding="utf-8") as output:
        head = list(itertools.islice(iter(lambda: text.readline(MAX_LINE), ""), HEADER_WITHIN))
        if not "".join(head).strip():
            return Source(file, database, "", [])
        blocks = itertools.chain(head, iter(lambda: text.read(MAX_LINE) + text.readline(MAX_LINE), ""))
        output.writelines(_bounded_rows(blocks, file) if form == "csv" else blocks)
    if form == "jsonl":
        relation = f"read_json_objects({path}, maximum_object_size={MAX_LINE}, hive_partitioning=false)"
        keys = database.execute(f"SELECT DISTINCT unnest(json_keys(json)) FROM {relation} ORDER BY 1").fetchall()
        names = [key for (key,) in keys]
        pointers = ", ".join(literal("/" + name.replace("~", "~0").replace("/", "~1")) for name in names)
        relation = f"(SELECT json_extract_string(json, [{pointers}]::VARCHAR[]) AS cells FROM {relation})"
        return Source(file, database, relation, [(name, f"cells[{n}]", "VARCHAR") for n, name in enumerate(names, 1)])
    skip, separator, names = _header(head, reading, expected, copy.with_name("header"), database)
    types = ", ".join(f"c{n}: 'VARCHAR'" for n in range(len(names)))
    options = f"auto_detect=false, skip={skip}, delim={literal(separator)}, columns={{{types}}}, store_rejects=true"
    unpadded = "CASE WHEN starts_with(c{0}, ' ') OR ends_with(c{0}, ' ') THEN trim(c{0}, ' ') ELSE c{0} END"
    columns = [(name, unpadded.format(n), "VARCHAR") for n, name in enumerate(names)]
    filled = f"coalesce({', '.join(f'c{n}' for n in range(len(names)))}) IS NOT NULL"
    return Source(file, database, f"read_csv({path}, {_CSV}, {options}) WHERE {filled}", columns, separator, skip)


def _bounded_rows(blocks: Iterable[str], file: UPath) -> Iterator[str]:
    """DuckDB refuses a row a little too long, but passes over one longer than its buffer without a word."""
    lines, open_at = 0, None
    for block in blocks:
        if (last := block.rfind('"')) >= 0:
            opens = _OPENING_QUOTE.fullmatch((block[last - 1] if last else "\n") + block[last : last + 2])
            open_at = lines + block.count("\n", 0, last) + 1 if opens else None
        elif open_at and len(block) >= MAX_LINE:
            raise InputError(f"{file}, line {open_at:,}: a quote never closes")
        lines += block.count("\n")
        if len(block) >= MAX_LINE and "\n" not in block[-MAX_LINE:]:
            raise InputError(f"{file}, line {lines + 1:,} is past the maximum line size of {MAX_LINE:,} bytes")
        yield block


@contextmanager
def _text(file: UPath, reading: Reading) -> Iterator[io.TextIOWrapper]:
    """Unpacked and decoded, with every kind of line end as a line feed."""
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
        yield io.TextIOWrapper(binary, reading.encoding or ("utf-16" if wide else "utf-8-sig"))


def _header(
    head: list[str], reading: Reading, expected: Iterable[str], scratch: Path, database: duckdb.DuckDBPyConnection
) -> tuple[int, str, list[str]]:
    """The first line that names most of the expected columns: its index, separator and names."""
    wanted = set(map(plain_name, expected))
    chosen = reading.separator and reading.separator.replace("\\t", "\t")
    marks = re.escape(chosen) if chosen else r"[,;\t|]"
    matches = [(len(wanted & set(map(plain_name, re.split(marks, line)))), bool(line.strip())) for line in head]
    skip = matches.index(max(matches))
    scratch.write_text(head[skip], encoding="utf-8")
    given = f", delim={literal(chosen)}" if chosen else ""
    sniffed = f"SELECT Delimiter FROM sniff_csv({literal(str(scratch))}, {_CSV}{given})"
    ((separator,),) = database.execute(sniffed).fetchall()
    names = next(csv.reader(head[skip:], delimiter=separator, skipinitialspace=separator != " "))
    return skip, separator, [name.strip() or f"column{n}" for n, name in enumerate(names)]


def _partitions(file: UPath, present: set[str]) -> list[tuple[str, str, str]]:
    """The columns that folders such as country=DE stand for."""
    parts = [part.partition("=") for part in file.parent.parts]
    pairs = {unquote(name): unquote(value) for name, equals, value in parts if equals}
    return [
        (name, f"nullif({literal(value)}, '__HIVE_DEFAULT_PARTITION__')", "VARCHAR")
        for name, value in pairs.items()
        if present and name not in present
    ]
