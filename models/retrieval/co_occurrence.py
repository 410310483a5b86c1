"""Co-occurrence: counts of which items share a basket, as in item-to-item collaborative filtering."""

from collections.abc import Callable, Iterable

import numpy as np
import scipy.sparse as sparse

from afra.schemas.sequences import Sequences

MAX_BASKET = 200  # a basket adds pairs in the square of its size, and one this large says little of any
MAX_PAIRS = 30_000_000  # users lie in the records by hash, so those before this limit are a fair sample


def count_co_occurrence(
    chunks: Iterable[Sequences], size: int, weigh: Callable[[np.ndarray], np.ndarray] | None = None
) -> sparse.csr_matrix:
    """[item numbers, item numbers]: the baskets that hold both as targets. The diagonal counts each item's baskets.

    `weigh` gives the baskets' weights from their times, for counts that fade.
    """
    total, pairs_left = sparse.csr_matrix((size, size), dtype=np.float32), MAX_PAIRS
    for chunk in chunks:
        targets = np.flatnonzero(chunk.target)
        starts, basket = np.unique(chunk.basket_start[targets], return_inverse=True)
        holds = sparse.csr_matrix((np.ones(len(targets), bool), (basket, chunk.item[targets])), (len(starts), size))
        sizes = holds.getnnz(axis=1).astype(np.int64)
        pairs = np.cumsum(np.where(sizes <= MAX_BASKET, sizes**2, 0))
        kept = (sizes <= MAX_BASKET) & (pairs <= pairs_left)
        holds = holds[kept].astype(np.float32)
        weights = np.ones(kept.sum()) if weigh is None else weigh(chunk.time[starts[kept]])
        total += holds.T.tocsr() @ holds.multiply(weights.astype(np.float32)[:, None]).tocsr()
        if (pairs_left := pairs_left - pairs.max(initial=0)) <= 0:
            break
    return total
