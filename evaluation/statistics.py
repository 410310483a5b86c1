"""Metrics and bootstrap intervals from counts of ranks, [groups of users, MISS + 1].

A case has one relevant item, so every metric is the mean of a gain that depends on the rank alone.
"""

from functools import lru_cache

import numpy as np

from afra.evaluation.accumulator import MISS
from afra.schemas.metrics import CUTOFFS, GATE_METRIC, Estimate, Interval

_DRAWS = 2000


def gains(exponent: float | None = None) -> dict[str, np.ndarray]:
    """Each metric's gain at each rank. `exponent` adds nDCG with the shop's own discount."""
    rank = np.arange(1.0, MISS + 2)
    hit = np.ones_like(rank)
    discounts = {"recall": hit, "precision": hit, "hitrate": hit, "ndcg": 1 / np.log2(rank + 1)}
    discounts |= {"map": 1 / rank, "mrr": 1 / rank}
    if exponent is not None:
        discounts["fitted_ndcg"] = rank**-exponent
    return {
        f"{name}@{k}": np.where(rank <= k, discount / (k if name == "precision" else 1), 0)
        for name, discount in discounts.items()
        for k in CUTOFFS
    }


def figures(counts: np.ndarray, metrics: dict[str, np.ndarray]) -> dict[str, int | float]:
    at_rank = counts.sum(axis=0)
    if not (cases := int(at_rank.sum())):
        return {"cases": 0}
    return {"cases": cases, **{name: float(at_rank @ gain / cases) for name, gain in metrics.items()}}


def intervals(counts: np.ndarray, metrics: dict[str, np.ndarray]) -> dict[str, Interval]:
    if not counts.any():
        return {}
    low, high = _bootstrap(counts @ np.stack(list(metrics.values()), axis=1), counts.sum(axis=1), 0.95).tolist()
    return dict(zip(metrics, zip(low, high, strict=True), strict=True))


def difference(counts: np.ndarray, other: np.ndarray, level: float = 0.95) -> Estimate:
    """In NDCG@10 on the same cases. Each draw takes the same users for both, which cancels how hard they are."""
    sums, cases = (counts - other) @ gains()[GATE_METRIC], counts.sum(axis=1)
    low, high = _bootstrap(sums[:, None], cases, level)[:, 0].tolist()
    return Estimate(float(sums.sum() / cases.sum()), low, high)


def _bootstrap(sums: np.ndarray, cases: np.ndarray, level: float) -> np.ndarray:
    """[low and high, columns] of the mean per case. One user's cases are alike, so whole groups are drawn."""
    sums, cases = sums[cases > 0], cases[cases > 0]
    draws = _draws(len(cases))
    return np.quantile(draws @ sums / (draws @ cases)[:, None], [(1 - level) / 2, (1 + level) / 2], axis=0)


@lru_cache(maxsize=6)
def _draws(groups: int) -> np.ndarray:
    """[draws, groups] how often each group is drawn."""
    return np.random.default_rng(0).multinomial(groups, np.full(groups, 1 / groups), _DRAWS).astype(float)
