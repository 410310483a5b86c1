"""What one transformer's embeddings have learned: the figures, and the points to draw."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
from threadpoolctl import threadpool_limits
from upath import UPath

from afra.evaluation.diagnostics.browsing import sample_browsing
from afra.evaluation.diagnostics.embeddings import read_embeddings
from afra.evaluation.diagnostics.layout import lay_out
from afra.evaluation.diagnostics.linear_probe import FEWEST_ITEMS, probe_codes, probe_numbers
from afra.evaluation.diagnostics.pair_cosines import Cosines, compare_pairs
from afra.schemas.dataset import Dataset
from afra.schemas.metrics import EmbeddingFigures, LinearProbe

_MOST_ITEMS = 2000


@dataclass(frozen=True)
class Attribute:
    probe: LinearProbe
    values: np.ndarray  # per item on the map: a number, or a code into `names`
    names: list[str] | None = None


@dataclass(frozen=True)
class EmbeddingStudy:
    model: str
    points: np.ndarray  # [items, 2]
    attributes: list[Attribute]
    cosines: list[Cosines]

    @property
    def figures(self) -> EmbeddingFigures:
        probes, pairs = [attribute.probe for attribute in self.attributes], [one.summary for one in self.cosines]
        return EmbeddingFigures(model=self.model, probes=probes, pairs=pairs)


@threadpool_limits.wrap(limits=1)  # on matrices this small, more threads only wait for each other
def study_embeddings(name: str, model: UPath, dataset: Dataset, category: str | None) -> EmbeddingStudy | None:
    """Of the most browsed items, whose embeddings have had the most training. None if there is too little to study."""
    target, table, browsing = dataset.catalogue.target, read_embeddings(model), sample_browsing(dataset)
    vectors = table["embedding"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    row = pc.index_in(target.ids, table["id"].combine_chunks()).fill_null(-1).to_numpy()
    browsed = np.flatnonzero((row >= 0) & (browsing.events > 0))
    if len(browsed) < FEWEST_ITEMS or not np.isfinite(vectors).all():
        return None

    items = browsed[np.argsort(-browsing.events[browsed], kind="stable")[:_MOST_ITEMS]]
    embeddings, attributes = vectors[row[items]], []
    numbers = [(column, target.numeric(column)[items]) for column in target.columns("numeric")]
    for column, values in [*numbers, ("popularity", browsing.events[items])]:
        if probe := probe_numbers(column, embeddings, values):
            attributes.append(Attribute(probe, values))
    for column in target.columns("categorical"):
        codes = target.first_codes(column)[items]
        if probe := probe_codes(column, embeddings, codes):
            attributes.append(Attribute(probe, codes, target.categorical(column)[0]))

    pairs = np.searchsorted(browsed, browsing.pairs[(row[browsing.pairs] >= 0).all(axis=1)])
    cosines = compare_pairs(vectors[row[browsed]], pairs, target.first_codes(category)[browsed] if category else None)
    return EmbeddingStudy(name, lay_out(embeddings), attributes, cosines)
