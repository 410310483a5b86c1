"""The sample customers, in the shop's own names."""

from typing import NamedTuple

from afra.evaluation.sample_customers import Event, SampleCustomer
from afra.schemas.catalogue import Catalogue
from afra.schemas.sequences import MISSING

_FEED_LENGTH = 10


class Line(NamedTuple):
    name: str
    detail: str
    chosen: bool = False
    action: str = ""
    time: int | None = None


class Customer(NamedTuple):
    history: list[Line]
    earlier: int  # how many events came before those
    chosen: list[Line]
    feeds: dict[str, list[Line]]  # by model
    first_hit: dict[str, int | None]  # the position of the first chosen item in each model's whole list


def describe_customer(sample: SampleCustomer, catalogue: Catalogue, models: list[str]) -> Customer:
    chosen = {event.item: event for event in sample.chosen}
    feeds, first_hit = {}, {}
    for name, rows in zip(models, sample.lists.tolist(), strict=True):
        listed = [row for row in rows[:_FEED_LENGTH] if row >= 0]
        feeds[name] = [_item(catalogue, 0, row)._replace(chosen=row in chosen) for row in listed]
        first_hit[name] = next((place for place, row in enumerate(rows, 1) if row in chosen), None)
    history = [_event(catalogue, event) for event in sample.history]
    return Customer(history, sample.earlier, [_event(catalogue, event) for event in chosen.values()], feeds, first_hit)


def _event(catalogue: Catalogue, event: Event) -> Line:
    return _item(catalogue, event.entity, event.item, with_entity=len(catalogue.entities) > 1)._replace(
        action="" if event.action == MISSING else catalogue.actions.values[event.action],
        time=event.time if catalogue.timed else None,
    )


def _item(catalogue: Catalogue, entity: int, row: int, with_entity: bool = False) -> Line:
    """By its name, else by its id with the values that say most about what it is."""
    items = catalogue.entities[entity]
    (cells,) = items.table.slice(row, 1).to_pylist()
    details = [items.name] if with_entity else []
    if not cells.get("name"):
        values = {column: cells[f"categorical:{column}"] for column in items.columns("categorical")}
        details += [f"{column} {cell[0]}" for column, cell in values.items() if cell]
    return Line(cells.get("name") or cells["id"], ", ".join(details[:2]))
