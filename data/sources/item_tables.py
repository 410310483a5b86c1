"""Reads an entity's own table and its table of members."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from afra.data.sources.cells import Kind, refuse_coded_dates
from afra.data.sources.problems import ROW_BITS, Problems
from afra.data.sources.sources import sources_of
from afra.data.sources.tables import PLACE, Column, read_batches, schema_of
from afra.schemas.config.root import Config
from afra.schemas.config.tables import Entity, Members, Table
from afra.schemas.errors import InputError
from afra.schemas.summary import Problem

# The prefix of a column in the catalogue: the config key that lists such columns, and how they are read.
COLUMN_LISTS: dict[str, tuple[str, Kind]] = {
    "categorical": ("categorical", "texts"),
    "numeric": ("numeric", "number"),
    "text": ("text", "prose"),
    "label": ("labels", "texts"),
    "number": ("numbers", "number"),
}


class Read(NamedTuple):
    table: pa.Table
    problems: Problems
    rows: int  # before any were left out


@dataclass
class ItemTables:
    """By entity, for those that have one."""

    items: dict[str, Read]
    members: dict[str, Read]
    member_entity: dict[str, str]
    from_log: set[str]  # the entities whose table is the event log itself

    @staticmethod
    def read(config: Config) -> "ItemTables":
        entities = config.entities.items()
        return ItemTables(
            {name: read_items(name, entity) for name, entity in entities if entity.table},
            {name: read_members(name, entity.members) for name, entity in entities if entity.members},
            {name: entity.members.entity for name, entity in entities if entity.members},
            {name for name, entity in entities if entity.table and entity.table.reads_the_same(config.events)},
        )

    def ids(self, entity: str) -> list[pa.Array]:
        """The entity's ids in any of the tables."""
        return (self.items[entity].table["id"].chunks if entity in self.items else []) + self.member_ids(entity)

    def member_ids(self, entity: str) -> list[pa.Array]:
        """The entity's ids in the tables of members."""
        columns = [self.members[entity].table["parent"]] if entity in self.members else []
        columns += [self.members[parent].table["member"] for parent, of in self.member_entity.items() if of == entity]
        return [chunk for column in columns for chunk in column.chunks]

    def unlisted(self, entity: str, rows: pa.Table, column: str) -> pa.Table:
        """The rows whose `column` names an item that the entity's table lacks."""
        if entity not in self.items:
            return rows.slice(0, 0)
        return rows.filter(pc.invert(pc.is_in(rows[column], value_set=self.items[entity].table["id"])))

    def problems(self) -> list[Problem]:
        return [one for read in (*self.items.values(), *self.members.values()) for one in read.problems.listed()]


def read_items(name: str, entity: Entity) -> Read:
    """A row per id, with the catalogue's columns and PLACE."""
    source = entity.table
    assert source
    kinds: dict[str, Kind] = {"id": "text", "name": "text", "created": "time", "available": "flag", "vector": "vector"}
    columns = {key: Column(getattr(entity, key), kind) for key, kind in kinds.items() if getattr(entity, key)}
    guesses = {} if entity.name else {f"guess:{key}": Column(key, optional=True) for key in ("name", "title")}
    for prefix, (key, kind) in COLUMN_LISTS.items():
        columns |= {f"{prefix}:{column}": Column(column, kind) for column in getattr(entity, key)}
    table, problems, rows = _read(f"entities.{name}", source, columns | guesses, ["id"], "duplicate_item")
    if entity.vector:
        _check_vectors(table, entity.vector, problems)
    if entity.available and len(table) and table["available"].null_count == len(table):
        raise InputError(
            f"{source.label}, column `{entity.available}`: every cell is empty, which would bring back all that is "
            f"sold out. Mend the export, or remove `entities.{name}.available` to recommend every item"
        )
    if entity.created and table["created"].null_count < len(table):
        span = pc.min_max(table["created"]).as_py()
        refuse_coded_dates(span["min"], span["max"], entity, f"{source.label}, column `{entity.created}`")
    arrays = {key: table[key] for key in (*columns, PLACE)}
    arrays |= {key: array.cast(pa.float32()) for key, array in arrays.items() if key.startswith("numeric:")}
    if named := [table[key] for key in guesses if table[key].null_count < len(table)]:
        arrays["name"] = named[0]
    return Read(pa.table(arrays), problems, rows)


def read_members(name: str, members: Members) -> Read:
    """The distinct pairs of `parent` and `member`, with PLACE."""
    columns = {"parent": Column(members.parent), "member": Column(members.member)}
    return _read(f"entities.{name}.members", members, columns, list(columns), "duplicate_member")


def _read(key: str, source: Table, columns: dict[str, Column], ids: list[str], repeated: str) -> Read:
    """The first row of each value of `ids`. Batches are thinned as they come, since the table may be the event log."""
    problems, rows = Problems(key, [one.name for one in sources_of(source)]), 0
    tables = [schema_of(columns).empty_table()]
    for batch in read_batches(source, columns, problems):
        table = pa.Table.from_batches([batch])
        rows += len(table)
        for column in ids:
            if table[column].null_count:
                places = table[PLACE].filter(table[column].is_null()).to_numpy()
                problems.note("missing_id", places[:1], [f"{columns[column].name}="].__getitem__, len(places))
                table = table.filter(table[column].is_valid())
        tables.append(_first_of_each(table, ids, repeated, problems))
    return Read(_first_of_each(pa.concat_tables(tables), ids, repeated, problems), problems, rows)


def _first_of_each(table: pa.Table, keys: list[str], reason: str, problems: Problems) -> pa.Table:
    firsts = table.select([*keys, PLACE]).group_by(keys).aggregate([(PLACE, "min")])[f"{PLACE}_min"]
    if len(firsts) == len(table):
        return table
    first = pc.is_in(table[PLACE], value_set=firsts.combine_chunks())
    again = table.select([*keys, PLACE]).filter(pc.invert(first))
    problems.note(reason, again[PLACE].to_numpy(), lambda at: ", ".join(again[key][at].as_py() for key in keys))
    return table.filter(first)


def _check_vectors(table: pa.Table, column: str, problems: Problems) -> None:
    lengths = pc.list_value_length(table["vector"]).fill_null(0).to_numpy()
    if not lengths.any():
        raise InputError(f"{problems.files[0]}, column `{column}`: no row has a vector")
    usual = np.bincount(lengths[lengths > 0]).argmax()
    if len(odd := np.flatnonzero((lengths > 0) & (lengths != usual))):
        file, row = divmod(table[PLACE][odd[0]].as_py(), 1 << ROW_BITS)
        where = f"{problems.files[file]}, column `{column}`, row {row + 1:,}"
        raise InputError(f"{where}: a vector of {lengths[odd[0]]} numbers among vectors of {usual}")
