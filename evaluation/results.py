"""From the tally to each model's part of metrics.json."""

import numpy as np

from afra.evaluation import statistics
from afra.evaluation.accumulator import MISS, Tally
from afra.evaluation.gate import MIN_USERS, Evidence, compare_with_twin, judge
from afra.schemas.catalogue import Catalogue
from afra.schemas.metrics import GATE_METRIC, MODES, SEGMENTS, Estimate, Lists, ModelMetrics
from afra.schemas.model_card import ModelCard


def model_metrics(
    tally: Tally,
    catalogue: Catalogue,
    cards: dict[str, ModelCard],
    twins: list[str],
    tolerance: float,
    exponent: float | None,
) -> dict[str, ModelMetrics]:
    """`cards` and `twins` are in the order of the tally's arrays."""
    gains = statistics.gains(exponent)
    modes = MODES if catalogue.timed else MODES[:1]
    counts = {
        name: {mode: dict(zip(SEGMENTS, by_mode, strict=True)) for mode, by_mode in zip(modes, ranks, strict=False)}
        for name, ranks in zip(cards, tally.ranks, strict=True)
    }
    overall = {name: statistics.figures(counts[name]["realtime"]["all"], gains) for name in cards}
    popularity = max(overall[name][GATE_METRIC] for name, card in cards.items() if card.kind == "popularity")
    results = {}
    for number, (name, card) in enumerate(cards.items()):
        against_served, not_compared = {}, ""
        if name in tally.twin_failures:
            not_compared = f"which cannot answer today's requests ({tally.twin_failures[name]})"
        elif name in twins:
            against_served = compare_with_twin(tally.twin_ranks[twins.index(name)])
            not_compared = f"since fewer than {MIN_USERS} customers have cases which that version has not learned from"
        finite, ranks = name not in tally.not_finite, name in tally.ranking
        evidence = Evidence(
            card.kind, finite, ranks, overall[name][GATE_METRIC], popularity, against_served, not_compared
        )
        blessed, reason = judge(evidence, tolerance)
        realtime = counts[name]["realtime"]
        results[name] = ModelMetrics(
            kind=card.kind,
            blessed=blessed,
            reason=reason,
            train_seconds=card.training.seconds,
            realtime={segment: statistics.figures(c, gains) for segment, c in realtime.items()},
            batch={segment: statistics.figures(c, gains) for segment, c in counts[name].get("batch", {}).items()},
            lists=_lists(tally, number, catalogue),
            intervals={
                mode: {segment: statistics.intervals(c, gains) for segment, c in by_segment.items()}
                for mode, by_segment in counts[name].items()
            },
            lead_over={other: _lead(realtime, counts[other]["realtime"]) for other in cards if other != name},
            against_served=against_served,
            share_at_rank=(realtime["all"].sum(axis=0)[:MISS] / overall[name]["cases"]).tolist(),
        )
    return results


def _lead(ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> dict[str, Estimate]:
    return {segment: statistics.difference(c, theirs[segment]) for segment, c in ours.items() if c.any()}


def _lists(tally: Tally, model: int, catalogue: Catalogue) -> Lists:
    means = {name: float(sums[model] / counts[model]) for name, (sums, counts) in tally.means.items() if counts[model]}
    offered = np.flatnonzero(catalogue.trained().target.available)
    return Lists(**means, coverage=float(tally.recommended[model, offered].mean()) if len(offered) else None)
