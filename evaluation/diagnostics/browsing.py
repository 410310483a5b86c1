"""Which recommendable items customers browse, and which they browse together, in the events trained on."""

from typing import NamedTuple

import numpy as np

from afra.data.sequences.records import read_blocks
from afra.schemas.dataset import Dataset
from afra.schemas.sequences import Part

_MOST_EVENTS = 10_000_000  # users lie in the files by hash, so the first files are a fair sample
_MOST_PAIRS = 50_000
_PAIRS_PER_USER = 20


class Browsing(NamedTuple):
    events: np.ndarray  # [items]
    pairs: np.ndarray  # [pairs, 2] two different items of one customer


def sample_browsing(dataset: Dataset) -> Browsing:
    random = np.random.default_rng(0)
    events, pairs = np.zeros(len(dataset.catalogue.target), np.int64), [np.zeros((0, 2), np.int32)]
    for whole in read_blocks(dataset.record_files):
        block = whole.where((whole.entity == 0) & (whole.part == Part.TRAIN))
        np.add.at(events, block.item, 1)
        later = np.flatnonzero((block.position > 0) & (block.position >= block.lengths[block.user] - _PAIRS_PER_USER))
        earlier = later - 1 - random.integers(block.position[later])
        found = np.stack([block.item[earlier], block.item[later]], axis=1)
        pairs.append(found[found[:, 0] != found[:, 1]])
        if events.sum() >= _MOST_EVENTS:
            break
    return Browsing(events, random.permutation(np.concatenate(pairs))[:_MOST_PAIRS])
