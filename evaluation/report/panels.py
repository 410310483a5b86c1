"""The parts of the page that show the shop's items: the maps of the embeddings, and sample customers."""

from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from scipy.stats import rankdata

from afra.evaluation.accumulator import Sample
from afra.evaluation.diagnostics.study import Attribute
from afra.evaluation.report import charts
from afra.schemas.catalogue import Catalogue
from afra.schemas.metrics import Readability

_NAMED_VALUES = len(charts.PALETTE)
_LISTED = 5


class MapPanel(NamedTuple):
    readability: Readability
    image: str | None
    legend: list[tuple[str, str]]  # text and colour


class Item(NamedTuple):
    name: str
    detail: str
    chosen: bool = False


class Customer(NamedTuple):
    history: list[Item]
    earlier: int
    chosen: Item
    lists: dict[str, list[Item]]
    ranks: dict[str, int | None]


def map_panel(points: np.ndarray | None, attribute: Attribute) -> MapPanel:
    if points is None:
        return MapPanel(attribute.readability, None, [])
    values, colours = attribute.values, mpl.colors.to_rgba_array([charts.GREY] * len(points), alpha=0.5)
    if attribute.names is None:
        known, shades = np.isfinite(values), mpl.colormaps["viridis"]
        colours[known] = shades(rankdata(values[known]) / known.sum())
        marks = np.quantile(values[known], [0, 0.5, 1])
        texts = [f"{word} {_short(mark)}" for word, mark in zip(("from", "median", "to"), marks, strict=True)]
        legend = [(text, mpl.colors.to_hex(shades(at / 2))) for at, text in enumerate(texts)]
    else:
        codes, counts = np.unique(values[values >= 0], return_counts=True)
        legend = []
        for code, colour in zip(codes[np.argsort(-counts)[:_NAMED_VALUES]], charts.PALETTE, strict=False):
            colours[values == code] = mpl.colors.to_rgba(colour)
            legend.append((attribute.names[code], colour))
        if len(codes) > _NAMED_VALUES:
            legend.append((f"{len(codes) - _NAMED_VALUES:,} more", charts.GREY))
    return MapPanel(attribute.readability, charts.item_map(points, colours), legend)


def customer(sample: Sample, catalogue: Catalogue, models: list[str]) -> Customer:
    lists, ranks = {}, {}
    for name, rows in zip(models, sample.lists.tolist(), strict=True):
        lists[name] = [
            _item(catalogue, 0, row)._replace(chosen=row == sample.chosen) for row in rows[:_LISTED] if row >= 0
        ]
        ranks[name] = rows.index(sample.chosen) + 1 if sample.chosen in rows else None
    history = [_item(catalogue, entity, row, with_entity=len(catalogue.entities) > 1) for entity, row in sample.history]
    return Customer(history, sample.earlier, _item(catalogue, 0, sample.chosen), lists, ranks)


def _item(catalogue: Catalogue, entity: int, row: int, with_entity: bool = False) -> Item:
    """By its name, else by its id with the values that say most about what it is."""
    items = catalogue.entities[entity]
    (cells,) = items.table.slice(row, 1).to_pylist()
    details = [items.name] if with_entity else []
    if not cells.get("name"):
        values = {column: cells[f"categorical:{column}"] for column in items.columns("categorical")}
        details += [f"{column} {cell[0]}" for column, cell in values.items() if cell]
    return Item(cells.get("name") or cells["id"], ", ".join(details[:2]))


def _short(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"
