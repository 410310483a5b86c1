"""Third step: the catalogue, from the item tables and the values that events name."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from afra.data.sequences.negatives import is_negative
from afra.data.sequences.text_vectors import with_text_vectors
from afra.data.sources.item_tables import ItemTables
from afra.data.sources.placeholders import NO_ITEM, is_placeholder
from afra.data.sources.problems import Problems
from afra.data.sources.tables import PLACE, with_column
from afra.schemas.catalogue import Catalogue, Items, Vocabulary
from afra.schemas.config.root import Config
from afra.schemas.errors import InputError


class Seen(NamedTuple):
    """The values of one column of the events."""

    trained: list[pa.Array]
    held_out: list[pa.Array]


def build_catalogue(
    config: Config,
    tables: ItemTables,
    items: dict[str, Seen],
    actions: Seen,
    context: dict[str, Seen],
    *,
    timed: bool,
    baskets: bool,
) -> Catalogue:
    """`items` is by entity, the recommended one first, and `context` by column. Notes faults of members in `tables`."""
    ids, trained = {}, {}
    for name, seen in items.items():
        listed, from_log = tables.ids(name), []
        if name in tables.from_log:  # such a table knows of an item only through its events, which may be held out
            listed, from_log = tables.member_ids(name), listed
        ids[name], trained[name] = _trained_first(Seen(listed + seen.trained, from_log + seen.held_out))
    vocabulary = _vocabulary(actions)
    negative = tuple(action for action in vocabulary.values if is_negative(action, config.recommend))
    contexts = {column: _vocabulary(seen) for column, seen in context.items()}
    return Catalogue(_entities(tables, ids, trained), vocabulary, contexts, timed, baskets, negative)


def refresh_catalogue(config: Config, previous: Catalogue, cache: UPath | None = None) -> Catalogue:
    """`previous` with today's item tables. It reads no events. Items keep their rows, and new ones come last."""
    had, wanted = (previous.names, list(previous.context)), (config.entity_names, list(config.events.context))
    if had != wanted:
        raise InputError(
            f"the served model has the entities {had[0]} and the context {had[1]}, and the config has {wanted[0]} "
            f"and {wanted[1]}: that takes `afra run`"
        )
    tables, ids, trained = ItemTables.read(config), {}, {}
    for items in previous.entities:
        listed = pa.chunked_array(tables.ids(items.name), pa.string()).unique()
        new = _sorted(listed.filter(pc.invert(pc.is_in(listed, value_set=items.ids))))
        ids[items.name], trained[items.name] = pa.concat_arrays([items.ids, new]), items.trained
    target, *others = _entities(tables, ids, trained)
    target = _still_sold_out(target, previous.target)
    if not target.available.any():
        raise InputError(f"no item of `{target.name}` is available: check its table")
    return with_text_vectors(replace(previous, entities=(target, *others)), config, cache)


def _still_sold_out(items: Items, before: Items) -> Items:
    """In a column that says of other items that they are in stock, an empty cell is no news of a delivery."""
    if not items.has("available") or not pc.any(items.table["available"]).as_py():
        return items
    sold_out = np.append(~before.available, np.zeros(len(items) - len(before), bool))
    stock = pc.coalesce(items.table["available"], pa.array(np.zeros(len(items), bool), mask=~sold_out))
    return replace(items, table=with_column(items.table, "available", stock))


def _entities(tables: ItemTables, ids: dict[str, pa.Array], trained: dict[str, int]) -> tuple[Items, ...]:
    members, entities = _members(tables, ids), []
    for name in ids:
        columns = _columns(ids[name], tables.items[name].table if name in tables.items else None)
        columns |= {"members": members[name]} if name in members else {}
        has_table = name in tables.items and name not in tables.from_log
        entities.append(Items(name, pa.table(columns), trained[name], tables.member_entity.get(name), has_table))
    return tuple(entities)


def _columns(ids: pa.Array, table: pa.Table | None) -> dict[str, pa.Array]:
    """An id is unavailable if the table lacks it, or, without a table, if it is a word such as `undefined`."""
    if table is None:
        columns, unknown = {"id": ids}, is_placeholder(ids, NO_ITEM)
    else:
        rows = pc.index_in(ids, value_set=table["id"])
        columns = {"id": ids} | {key: table[key].take(rows) for key in table.column_names if key not in ("id", PLACE)}
        unknown = rows.is_null()
    if pc.any(unknown).as_py():
        columns["available"] = pc.if_else(unknown, False, columns.get("available", True))
    return columns


def _trained_first(seen: Seen) -> tuple[pa.Array, int]:
    """The values that training knows of, then the others; each part sorted. And how many the first are."""
    trained, later = (pa.chunked_array(arrays, pa.string()).unique() for arrays in seen)
    later = later.filter(pc.invert(pc.is_in(later, value_set=trained)))
    return pa.concat_arrays([_sorted(trained), _sorted(later)]), len(trained)


def _sorted(values: pa.Array) -> pa.Array:
    return values.take(pc.sort_indices(values))


def _vocabulary(seen: Seen) -> Vocabulary:
    values, trained = _trained_first(seen)
    return Vocabulary(tuple(values.to_pylist()), trained)


def _members(tables: ItemTables, ids: dict[str, pa.Array]) -> dict[str, pa.ListArray]:
    edges, member_entity = {}, tables.member_entity
    for name, (table, problems, _) in tables.members.items():
        for entity, column in ((name, "parent"), (member_entity[name], "member")):
            unlisted = tables.unlisted(entity, table, column)
            problems.note(f"unlisted_{column}", unlisted[PLACE].to_numpy(), unlisted[column].__getitem__)
        parent = pc.index_in(table["parent"], value_set=ids[name]).to_numpy()
        edges[name] = parent, pc.index_in(table["member"], value_set=ids[member_entity[name]]).to_numpy()
    lists = {}
    for name, cyclic in _on_cycles(edges, member_entity, ids).items():
        _note_cycles(tables.members[name].table.filter(pa.array(cyclic, pa.bool_())), tables.members[name].problems)
        parent, member = (rows[~cyclic] for rows in edges[name])
        offsets = np.concatenate([[0], np.bincount(parent, minlength=len(ids[name])).cumsum()])
        lists[name] = pa.ListArray.from_arrays(offsets, pa.array(member[np.lexsort((member, parent))], pa.int32()))
    return lists


def _note_cycles(rows: pa.Table, problems: Problems) -> None:
    problems.note("member_cycle", rows[PLACE].to_numpy(), lambda at: f"{rows['parent'][at]}, {rows['member'][at]}")


def _on_cycles(
    edges: dict[str, tuple[np.ndarray, np.ndarray]], member_entity: dict[str, str], ids: dict[str, pa.Array]
) -> dict[str, np.ndarray]:
    """Per entity, which of its pairs lie on a cycle."""
    if not edges:
        return {}
    from scipy import sparse  # slow to import, and most configs have no members

    first = dict(zip(ids, np.cumsum([0, *map(len, ids.values())]), strict=False))
    nodes = {
        name: (parent + first[name], member + first[member_entity[name]]) for name, (parent, member) in edges.items()
    }
    starts, ends = map(np.concatenate, zip(*nodes.values(), strict=True))
    graph = sparse.csr_matrix((np.ones(len(starts), bool), (starts, ends)), (sum(map(len, ids.values())),) * 2)
    _, component = sparse.csgraph.connected_components(graph, connection="strong")
    return {name: component[parent] == component[member] for name, (parent, member) in nodes.items()}
