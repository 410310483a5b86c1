"""Questions whose answer is a set: the next basket, the rest of a cart, and what is bought together.

next_basket   the customer's events before the basket; right: all of its items
cart          the same, and half of the basket as `cart`; right: the other half
together      no history, and one of the basket's items as `cart`; right: the others
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from afra.evaluation.accumulator import ranks_of
from afra.evaluation.cases import Cases
from afra.evaluation.statistics import GAINS
from afra.schemas.catalogue import Items
from afra.schemas.metrics import GATE_CUTOFF, GATE_METRIC

RECALL = f"recall@{GATE_CUTOFF}"


@dataclass(frozen=True)
class ItemSets:
    """Sets of items that are not empty, end to end."""

    items: np.ndarray
    sizes: np.ndarray  # [sets]

    @property
    def owner(self) -> np.ndarray:
        """The set that each item is in."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    def where(self, keep: np.ndarray) -> "ItemSets":
        return ItemSets(self.items[keep[self.owner]], self.sizes[keep])

    def split(self, counts: np.ndarray) -> tuple["ItemSets", "ItemSets"]:
        """The first `counts` items of each set, and the others."""
        first = np.arange(len(self.items)) < (self.starts + counts)[self.owner]
        return ItemSets(self.items[first], counts), ItemSets(self.items[~first], self.sizes - counts)


def basket_items(cases: Cases, target: Items) -> ItemSets:
    """Each basket's distinct items, shuffled by a hash of their ids: an export's own order would leak."""
    _, distinct = np.unique(cases.basket * len(target) + cases.item, return_index=True)
    basket, items = cases.basket[distinct], cases.item[distinct]
    id_hash = pd.util.hash_array(target.ids.take(items).to_numpy(zero_copy_only=False))
    order = np.lexsort((pd.util.hash_array(id_hash ^ cases.basket_hash[distinct]), basket))
    return ItemSets(items[order], np.bincount(basket))


def set_metrics(right: ItemSets, lists: np.ndarray) -> dict[str, np.ndarray]:
    """Recall and NDCG, each [sets, models], of `lists` [sets, models, LIST_LENGTH]."""
    ranks = ranks_of(right.items, lists[right.owner])
    hits, discounted = (np.add.reduceat(GAINS[name][ranks], right.starts) for name in (RECALL, GATE_METRIC))
    ideal = np.cumsum(GAINS[GATE_METRIC])[np.minimum(right.sizes, GATE_CUTOFF) - 1]
    return {RECALL: hits / right.sizes[:, None], GATE_METRIC: discounted / ideal[:, None]}
