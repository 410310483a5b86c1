"""Opens one file, whatever its format, as something that DuckDB can select from."""

import csv
import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec.structs import replace
from upath import UPath

from afra.data.sources.delimited import read_delimited
from afra.data.sources.engine import Relation, Workspace, literal, typed_relation
from afra.data.sources.files import FORMATS, file_format
from afra.data.sources.text import MAX_LINE, blocks_of, open_text
from afra.schemas.config.checks import suggest
from afra.schemas.config.tables import Reading
from afra.schemas.errors import InputError
from afra.schemas.files import is_local

_JSON = f"maximum_object_size={MAX_LINE}, hive_partitioning=false"


def open_file(file: UPath, reading: Reading, workspace: Workspace) -> Relation:
    form = reading.format or file_format(file) or ("csv" if file.suffix.lower() in (".zip", ".gz") else None)
    if form is None:
        raise InputError(
            f"{file}: expected a name that ends in {', '.join(FORMATS)}; else set the table's `format` "
            f"(for `afra init`, --format) to one of {', '.join(READERS)}"
        )
    relation = READERS[form](file, reading, workspace)
    relation.columns += _partitions(file, set(relation.names))
    return relation


def local_copy(file: UPath, copy: Path) -> Path:
    if is_local(file):
        copy.symlink_to(file.path)  # DuckDB would take brackets in the name for a pattern
    else:
        file.fs.get_file(file.path, str(copy))
    return copy


def read_parquet(name: str, path: Path, workspace: Workspace) -> Relation:
    return typed_relation(name, f"read_parquet({literal(str(path))}, hive_partitioning=false)", workspace)


def read_records(name: str, records: Iterable[dict[str, Any]], workspace: Workspace, nested: bool = False) -> Relation:
    """Python's values, by way of JSON."""
    path, encode = workspace.new_file(name), msgspec.json.Encoder(enc_hook=str).encode
    with path.open("wb") as output:
        output.writelines(encode(record) + b"\n" for record in records)
    return _read_json(name, path, workspace, nested)


def _parquet(file: UPath, reading: Reading, workspace: Workspace) -> Relation:
    return read_parquet(str(file), local_copy(file, workspace.new_file(str(file))), workspace)


def _csv(file: UPath, reading: Reading, workspace: Workspace) -> Relation:
    with open_text(file, reading.encoding) as text:
        return read_delimited(str(file), text, reading, workspace)


def _jsonl(file: UPath, reading: Reading, workspace: Workspace) -> Relation:
    path = workspace.new_file(str(file))
    with open_text(file, reading.encoding) as text, path.open("w", encoding="utf-8") as output:
        output.writelines(blocks_of(text))
    return _read_json(str(file), path, workspace, nested=bool(reading.query))


def _avro(file: UPath, reading: Reading, workspace: Workspace) -> Relation:
    import fastavro

    with file.fs.open(file.path, "rb") as stream:
        try:
            return read_records(str(file), fastavro.reader(stream), workspace, bool(reading.query))  # type: ignore[arg-type]
        except (ValueError, IndexError, StopIteration) as error:
            raise InputError(f"{file} cannot be read as Avro: {error}") from None


def _excel(file: UPath, reading: Reading, workspace: Workspace) -> Relation:
    """By way of CSV, so that a title above the header is found in the same way."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.read_bytes()))
        if reading.sheet and reading.sheet not in book.sheet_names:
            raise InputError(f"{file} has no sheet `{reading.sheet}`; {suggest(reading.sheet, book.sheet_names)}")
        sheets = [book.get_sheet_by_name(name) for name in ([reading.sheet] if reading.sheet else book.sheet_names)]
    except CalamineError as error:
        raise InputError(f"{file} cannot be read as a workbook: {error}") from None
    filled = [sheet for sheet in sheets if sheet.height]
    if len(filled) > 1:
        names = ", ".join(sheet.name for sheet in filled)
        raise InputError(f"{file} has the sheets {names}: name one in the table's `sheet` (for `afra init`, --sheet)")
    text = io.StringIO()
    rows = (map(_cell_text, row) for sheet in filled for row in sheet.iter_rows())
    csv.writer(text, lineterminator="\n").writerows(rows)
    text.seek(0)
    return read_delimited(str(file), text, replace(reading, separator=",", quote='"', escape=None), workspace)


def _cell_text(cell: object) -> str:
    """A workbook holds every number as a float of 15 digits. A longer one is written as Excel shows it: rounded."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell)) if abs(cell) < 1e15 else f"{cell:.15E}"
    return str(cell).replace("\r\n", "\n").replace("\r", "\n")


READERS: dict[str, Callable[[UPath, Reading, Workspace], Relation]] = {
    "parquet": _parquet,
    "csv": _csv,
    "jsonl": _jsonl,
    "excel": _excel,
    "avro": _avro,
}


def _read_json(name: str, path: Path, workspace: Workspace, nested: bool) -> Relation:
    """Each top-level key as text, exactly; or for a query, with `nested` lists and structs, as DuckDB types them."""
    file = literal(str(path))
    objects = f"read_json_objects({file}, {_JSON})"
    if nested:
        if not workspace.database.execute(f"FROM {objects} LIMIT 1").fetchone():
            return Relation(name, workspace.database, "", [])
        # From every row, so that no rare field is missed. No text is taken for a date unless it is an ISO one.
        types = "sample_size=-1, map_inference_threshold=-1, field_appearance_threshold=0, dateformat='%Y-%m-%d'"
        found = typed_relation(name, f"read_json({file}, {_JSON}, {types}, timestampformat='iso')", workspace)
        # Written out, the types are not worked out again each time that the query is bound.
        columns = ", ".join(f"{literal(column)}: {literal(stored)}" for column, _, stored in found.columns)
        found.sql = f"read_json({file}, {_JSON}, columns={{{columns}}})"
        return found
    keys = workspace.database.execute(f"SELECT DISTINCT unnest(json_keys(json)) FROM {objects} ORDER BY 1").fetchall()
    pointers = ", ".join(literal("/" + key.replace("~", "~0").replace("/", "~1")) for (key,) in keys)
    sql = f"(SELECT json_extract_string(json, [{pointers}]::VARCHAR[]) AS cells FROM {objects})"
    return Relation(
        name, workspace.database, sql, [(key, f"cells[{n}]", "VARCHAR") for n, (key,) in enumerate(keys, 1)]
    )


def _partitions(file: UPath, present: set[str]) -> list[tuple[str, str, str]]:
    """The columns that folders such as country=DE stand for."""
    parts = [part.partition("=") for part in file.parent.parts]
    pairs = {unquote(name): unquote(value) for name, equals, value in parts if equals}
    return [
        (name, f"nullif({literal(value)}, '__HIVE_DEFAULT_PARTITION__')", "VARCHAR")
        for name, value in pairs.items()
        if present and name not in present
    ]
