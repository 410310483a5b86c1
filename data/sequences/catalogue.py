"""Third step: the catalogue, from the item tables and the tallies of what events name."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from afra.data.sequences.reader import Intake
from afra.data.sources.item_tables import Read, read_items, read_members
from afra.data.sources.problems import Problems
from afra.data.sources.tables import PLACE
from afra.schemas.catalogue import Catalogue, Items, Vocabulary


@dataclass
class Tables:
    """By entity, for those that have one."""

    items: dict[str, Read]
    members: dict[str, Read]

    def unlisted(self, entity: str, rows: pa.Table, column: str) -> pa.Table:
        """The rows whose `column` names an item that the entity's table lacks."""
        if entity not in self.items:
            return rows.slice(0, 0)
        return rows.filter(pc.invert(pc.is_in(rows[column], value_set=self.items[entity].table["id"])))


def read_tables(intake: Intake) -> Tables:
    entities = intake.config.entities.items()
    items = {name: read_items(name, entity) for name, entity in entities if entity.path}
    return Tables(items, {name: read_members(name, entity.members) for name, entity in entities if entity.members})


def build_catalogue(intake: Intake, tables: Tables, tallies: dict[str, pa.Table]) -> Catalogue:
    """Notes faults of members in `tables`."""
    member_entity = {name: entity.members.entity for name, entity in intake.config.entities.items() if entity.members}
    ids, trained = {}, {}
    for number, name in enumerate(intake.entities):
        listed = [tables.items[name].table["id"]] if name in tables.items else []
        listed += [tables.members[name].table["parent"]] if name in tables.members else []
        listed += [tables.members[parent].table["member"] for parent, of in member_entity.items() if of == name]
        ids[name], trained[name] = _trained_first(of_entity(tallies["item"], number), listed)
    members = _members(tables, member_entity, ids)
    entities = []
    for name in intake.entities:
        columns = {"id": ids[name]}
        if name in tables.items:
            table = tables.items[name].table
            rows = pc.index_in(ids[name], value_set=table["id"])
            columns |= {key: table[key].take(rows) for key in table.column_names if key not in ("id", PLACE)}
        if name in members:
            columns["members"] = members[name]
        entities.append(Items(name, pa.table(columns), trained[name], member_entity.get(name)))
    actions = _vocabulary(tallies["action"]) if "action" in tallies else Vocabulary()
    context = {key.removeprefix("context:"): _vocabulary(tallies[key]) for key in intake.contexts}
    return Catalogue(tuple(entities), actions, context, intake.timed)


def of_entity(tally: pa.Table, entity: int) -> pa.Table:
    return tally.filter(pc.equal(tally["entity"], entity))


def _trained_first(tally: pa.Table, listed: list[pa.ChunkedArray]) -> tuple[pa.Array, int]:
    """The values that tables or training events name, then those that only held-out events do; each part sorted."""
    in_training = pc.greater(tally["trained"], 0)
    columns = [*listed, tally["value"].filter(in_training)]
    trained = pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string()).unique()
    later = tally["value"].filter(pc.invert(in_training))
    later = later.filter(pc.invert(pc.is_in(later, value_set=trained))).unique()
    return pa.concat_arrays([part.take(pc.sort_indices(part)) for part in (trained, later)]), len(trained)


def _vocabulary(tally: pa.Table) -> Vocabulary:
    values, trained = _trained_first(tally, [])
    return Vocabulary(tuple(values.to_pylist()), trained)


def _members(tables: Tables, member_entity: dict[str, str], ids: dict[str, pa.Array]) -> dict[str, pa.ListArray]:
    edges = {}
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
