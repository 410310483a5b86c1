"""Transitions: counts of which item follows which, as in a first-order Markov chain, over a few events' distance."""

from collections.abc import Iterable

import numpy as np
import scipy.sparse as sparse

from afra.schemas.sequences import Sequences

SPAN = 5  # how many events apart two items may be
SPAN_DECAY = 0.5  # the weight of each further step between them
MAX_EVENTS = 5_000_000  # users lie in the records by hash, so the first chunks are a fair sample


def count_transitions(chunks: Iterable[Sequences], size: int, backwards: float = 0.0) -> sparse.csr_matrix:
    """[item numbers, item numbers]: how often the column's item was a target soon after an event on the row's.

    A target that came soon before the event counts too, at the weight `backwards`. Two events of one basket are in
    no order, so they are no transition.
    """
    total, events = sparse.csr_matrix((size, size), dtype=np.float32), 0
    for chunk in chunks:
        for distance in range(1, SPAN + 1):
            later = np.flatnonzero(chunk.position >= distance)
            later = later[later - distance < chunk.basket_start[later]]
            weight = SPAN_DECAY ** (distance - 1)
            total += weight * _pairs(chunk, later - distance, later, size)
            if backwards:
                total += backwards * weight * _pairs(chunk, later, later - distance, size)
        if (events := events + len(chunk)) >= MAX_EVENTS:
            break
    return total


def _pairs(chunk: Sequences, sources: np.ndarray, ends: np.ndarray, size: int) -> sparse.csr_matrix:
    counted = chunk.target[ends] & (chunk.item[sources] > 0)
    items = chunk.item[sources[counted]], chunk.item[ends[counted]]
    return sparse.csr_matrix((np.ones(counted.sum(), np.float32), items), (size, size))
