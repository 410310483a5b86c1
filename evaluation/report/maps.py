"""The map of the embeddings, coloured by one of the items' columns."""

from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from scipy.stats import rankdata

from afra.evaluation.diagnostics.study import Attribute
from afra.evaluation.report import charts
from afra.schemas.metrics import LinearProbe

_NAMED_VALUES = len(charts.PALETTE)


class ColouredMap(NamedTuple):
    probe: LinearProbe
    image: str
    legend: list[tuple[str, str]]  # text and colour


def colour_map(points: np.ndarray, attribute: Attribute) -> ColouredMap:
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
    return ColouredMap(attribute.probe, charts.item_map(points, colours), legend)


def _short(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"
