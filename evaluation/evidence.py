"""From the accumulated sums to what the gate decides on."""

import numpy as np

from afra.evaluation import statistics
from afra.evaluation.accumulator import Accumulator, GroupSums
from afra.evaluation.gate import COMPARED_SEGMENTS, LEVEL, BaselineEvidence, Evidence, ServedEvidence
from afra.evaluation.plan import EvaluationPlan, Figure
from afra.schemas.kinds import BASELINES
from afra.schemas.metrics import Comparison

MIN_SEGMENT_USERS = 30  # new customers are much alike, so a few of them can agree by chance and leave no interval
_LIVE_LOG = (
    1.5  # where live signals multiply the best baseline's figure by this, items are too short-lived to do without
)


def gather_evidence(name: str, kinds: dict[str, str], plan: EvaluationPlan, totals: Accumulator) -> Evidence:
    """`kinds` gives every model's kind, in the plan's order."""
    names = list(kinds)
    figure = _figure_for(name, kinds, plan, totals)
    sums = totals.sums.get(("gate", figure, "all"))
    values = {other: sums.mean(number) if sums else 0.0 for number, other in enumerate(names)}

    baseline = None
    sound = [other for other in names if kinds[other] in BASELINES and other not in {name, *totals.not_finite}]
    if sound:
        best = max(sound, key=values.__getitem__)
        lead = statistics.difference(sums or _no_cases(len(names)), names.index(name), names.index(best), LEVEL)
        against_served = _comparisons(names.index(best), name, figure, totals).get("all")
        baseline = BaselineEvidence(best, values[best], lead, against_served)

    served = None
    if reference := plan.references.get(name):
        failure = totals.served_failures.get(name)
        served = ServedEvidence(
            reference.version,
            reference.kind,
            reference.fault or (f"it cannot answer today's requests ({failure})" if failure else ""),
            reference.learned_beyond_log,
            reference.as_evaluated,
            _comparisons(names.index(name), name, figure, totals),
        )
    return Evidence(
        kind=kinds[name],
        figure=figure.value,
        value=values[name] if sums else None,
        popularity=max(values[other] for other in names if kinds[other] == "popularity"),
        baseline=baseline,
        served=served,
        finite=name not in totals.not_finite,
        ranks=name in totals.ranking,
    )


def compare(sums: GroupSums, model: int, segment: str) -> Comparison | None:
    """A predictor against the last one. None if the segment has too few users."""
    if np.count_nonzero(sums.weights) < (1 if segment == "all" else MIN_SEGMENT_USERS):
        return None
    return Comparison(
        cases=round(sums.total_weight),
        model=sums.mean(model),
        served=sums.mean(-1),
        difference=statistics.difference(sums, model, -1, LEVEL),
    )


def _figure_for(name: str, kinds: dict[str, str], plan: EvaluationPlan, totals: Accumulator) -> Figure:
    def best_baseline(figure: Figure) -> float:
        sums = totals.sums.get(("gate", figure, "all"))
        return max(sums.mean(n) for n, kind in enumerate(kinds.values()) if kind in BASELINES) if sums else 0.0

    if name in plan.live_models and best_baseline(Figure.LIVE) > _LIVE_LOG * best_baseline(plan.figure):
        return Figure.LIVE
    return plan.figure


def _comparisons(model: int, served_name: str, figure: Figure, totals: Accumulator) -> dict[str, Comparison]:
    if served_name in totals.served_failures:
        return {}
    found = {segment: totals.sums.get(("served", served_name, figure, segment)) for segment in COMPARED_SEGMENTS}
    return {segment: result for segment, sums in found.items() if sums and (result := compare(sums, model, segment))}


def _no_cases(predictors: int) -> GroupSums:
    return GroupSums.of(np.zeros((0, predictors)), np.zeros(0, np.uint64))
