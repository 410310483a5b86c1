"""Whether a model may be pushed, and why, in a sentence."""

from dataclasses import dataclass, field

import numpy as np

from afra.evaluation.statistics import difference, figures, gains
from afra.schemas.metrics import GATE_METRIC, SEGMENTS, Comparison

MIN_USERS = 30  # with fewer, a bootstrap's interval is too narrow, and good models would be refused
_LEVEL = 0.99  # two looks a day at 95% would refuse an equally good model about every three weeks
_COMPARED = {"all": "overall", "new": "for new customers"}


@dataclass(frozen=True)
class Evidence:
    kind: str
    finite: bool
    ranks: bool  # its scores tell items apart
    ndcg: float
    popularity_ndcg: float
    against_served: dict[str, Comparison] = field(default_factory=dict)
    not_compared: str = ""  # why not, if a version is served and `against_served` is empty


def compare_with_twin(counts: np.ndarray) -> dict[str, Comparison]:
    """From [the model and its twin, SEGMENTS, groups, ranks], for the segments that have users enough."""
    comparisons = {}
    for segment in _COMPARED:
        model, twin = counts[:, SEGMENTS.index(segment)]
        if model.any(axis=1).sum() >= MIN_USERS:
            ours, theirs = figures(model, gains()), figures(twin, gains())
            comparisons[segment] = Comparison(
                cases=int(ours["cases"]),
                model=ours[GATE_METRIC],
                served=theirs[GATE_METRIC],
                difference=difference(model, twin, _LEVEL),
            )
    return comparisons


def judge(evidence: Evidence, tolerance: float) -> tuple[bool, str]:
    if evidence.kind == "popularity":
        return True, "Popularity is the fallback, so it always passes."
    if not evidence.finite:
        return False, "Some of its scores are not finite numbers."
    if not evidence.ranks:
        return False, "It gives every item the same score."
    ndcg, popularity = f"Its NDCG@10 of {evidence.ndcg:.4f}", f"popularity's {evidence.popularity_ndcg:.4f}"
    if evidence.ndcg <= evidence.popularity_ndcg:
        return False, f"{ndcg} does not beat {popularity}."
    for segment, result in evidence.against_served.items():
        if result.difference.high < -tolerance * result.served:
            return False, (
                f"It is worse than the served version {_COMPARED[segment]}, beyond noise: NDCG@10 is "
                f"{result.model:.4f} against {result.served:.4f} on the same {result.cases:,} cases."
            )
    reason = f"{ndcg} beats {popularity}."
    if overall := evidence.against_served.get("all"):
        reason += (
            f" It is not worse than the served version beyond noise: {overall.model:.4f} against "
            f"{overall.served:.4f} on the same {overall.cases:,} cases."
        )
    elif evidence.not_compared:
        reason += f" It was not compared with the served version, {evidence.not_compared}."
    return True, reason
