"""From the accumulated sums to each model's part of metrics.json."""

import numpy as np

from afra.evaluation import statistics
from afra.evaluation.accumulator import MISS, Accumulator
from afra.evaluation.evidence import gather_evidence
from afra.evaluation.gate import decide
from afra.evaluation.plan import EvaluationPlan
from afra.schemas.catalogue import Catalogue
from afra.schemas.config.root import Config
from afra.schemas.metrics import (
    GATE_METRIC,
    MODES,
    SEGMENTS,
    CarouselMetrics,
    Estimate,
    Figures,
    Interval,
    ListProperties,
    ModelMetrics,
)
from afra.schemas.model_card import ModelCard

Intervals = dict[str, dict[str, Interval]]  # by segment and metric


def model_metrics(
    config: Config,
    catalogue: Catalogue,
    plan: EvaluationPlan,
    totals: Accumulator,
    cards: dict[str, ModelCard],
    exponent: float | None,
) -> dict[str, ModelMetrics]:
    """`cards` is in the plan's order. `exponent` is that of the shop's own position discount."""
    gains, kinds = statistics.gains(exponent), {name: card.kind for name, card in cards.items()}
    results = {}
    for model, (name, card) in enumerate(cards.items()):
        measured = {mode: _of_mode(totals, mode, model, gains) for mode in MODES if mode in totals.ranks}
        if plan.profile.has_baskets:
            measured["baskets"] = _of_baskets(totals, model)
        figures = {key: pair[0] for key, pair in measured.items()}
        evidence = gather_evidence(name, kinds, plan, totals)
        decision = decide(evidence, config.evaluation.tolerance, config.drift.accept)
        at_rank = totals.ranks["realtime"][model, SEGMENTS.index("all")].sum(axis=0)
        results[name] = ModelMetrics(
            kind=card.kind,
            blessed=decision.blessed,
            reason=decision.reason,
            train_seconds=card.training.seconds,
            realtime=figures["realtime"],
            batch=figures.get("batch", {}),
            live=figures.get("live", {}),
            baskets=figures.get("baskets", {}),
            carousels={
                carousel: _of_carousel(totals, carousel, name)
                for carousel in plan.carousels
                if name in plan.carousel_models
            },
            lists=_list_properties(totals, model, catalogue),
            intervals={key: pair[1] for key, pair in measured.items()},
            lead_over={other: _lead(totals, model, number) for number, other in enumerate(cards) if other != name},
            live_gain=_live_gain(totals, model),
            share_at_rank=(at_rank[:MISS] / at_rank.sum()).tolist(),
            gate_figure=evidence.figure,
            gate_value=evidence.value,
            best_baseline=evidence.baseline.name if evidence.baseline else None,
            lead_over_baseline=evidence.baseline.lead if evidence.baseline else None,
            compared_with=evidence.served.version if evidence.served and evidence.served.comparisons else None,
            against_served=evidence.served.comparisons if evidence.served else {},
            fallback=decision.fallback,
        )
    return results


def _of_mode(totals: Accumulator, mode: str, model: int, gains: dict[str, np.ndarray]) -> tuple[Figures, Intervals]:
    figures, intervals = {}, {}
    for number, segment in enumerate(SEGMENTS):
        counts = totals.ranks[mode][model, number]
        figures[segment] = {"cases": int(counts.sum()), **statistics.means(counts, gains)}
        intervals[segment] = statistics.intervals(counts, gains)
        if mode in totals.values:
            values = totals.values[mode][model, number]
            figures[segment] |= statistics.means(values, statistics.REVENUE_GAINS)
            intervals[segment] |= statistics.intervals(values, statistics.REVENUE_GAINS)
    return figures, intervals


def _of_baskets(totals: Accumulator, model: int) -> tuple[Figures, Intervals]:
    figures: Figures = {}
    intervals: Intervals = {}
    for key, sums in totals.sums.items():
        if key[0] == "baskets":
            _, question, metric = key
            figures.setdefault(question, {"baskets": round(sums.total_weight)})[metric] = sums.mean(model)
            intervals.setdefault(question, {})[metric] = statistics.interval(sums, model)
    return figures, intervals


def _of_carousel(totals: Accumulator, carousel: str, model: str) -> CarouselMetrics:
    found = {key[-1]: sums for key, sums in totals.sums.items() if key[:-1] == ("carousel", carousel, model)}
    measured = {metric: sums for metric, sums in found.items() if sums.total_weight}
    return CarouselMetrics(
        cases=round(found[GATE_METRIC].total_weight),
        figures={metric: sums.mean(0) for metric, sums in measured.items()},
        change={metric: statistics.difference(sums, 0, 1) for metric, sums in measured.items()},
    )


def _lead(totals: Accumulator, model: int, other: int) -> dict[str, Estimate]:
    by_segment = zip(SEGMENTS, totals.ranks["realtime"][[model, other]].swapaxes(0, 1), strict=True)
    return {name: statistics.difference(statistics.ndcg_sums(pair), 0, 1) for name, pair in by_segment if pair.any()}


def _live_gain(totals: Accumulator, model: int) -> Estimate | None:
    if "live" not in totals.ranks:
        return None
    pair = np.stack([totals.ranks[mode][model, SEGMENTS.index("all")] for mode in ("live", "realtime_of_live_cases")])
    return statistics.difference(statistics.ndcg_sums(pair), 0, 1)


def _list_properties(totals: Accumulator, model: int, catalogue: Catalogue) -> ListProperties:
    means = {
        name: float(sums[model] / counts[model]) for name, (sums, counts) in totals.properties.items() if counts[model]
    }
    offered = np.flatnonzero(catalogue.trained().target.available)
    coverage = float(np.asarray(totals.recommended)[model, offered].mean()) if len(offered) else None
    return ListProperties(**means, coverage=coverage)
