"""Whether a model may be pushed, why, and which baseline takes its place if it may not."""

from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import NamedTuple

from afra.schemas.kinds import BASELINES
from afra.schemas.metrics import Comparison, Estimate, Metrics

LEVEL = 0.99  # two looks a day at 95% would refuse an equally good model about every three weeks
CLEAR_LOSS = 0.05  # the share of the other's figure that a model must surely lack, to count as clearly below it
COMPARED_SEGMENTS = {"all": "overall", "new": "for new customers"}
_OVERRIDE = "If that is meant, run once with `--set drift.accept=true`."


@dataclass(frozen=True)
class BaselineEvidence:
    """The best baseline, by the figure that the model is judged on."""

    name: str
    value: float
    lead: Estimate  # the model's over it
    against_served: Comparison | None = None  # overall


@dataclass(frozen=True)
class ServedEvidence:
    version: int
    kind: str = ""
    fault: str = ""  # why that version cannot answer today's requests
    learned_beyond_log: int | None = None  # the time up to which it has learned, if the log ends before that
    as_evaluated: bool = False  # its evaluated version answered for it
    comparisons: dict[str, Comparison] = field(default_factory=dict)  # by segment; empty if it has seen every case

    @property
    def title(self) -> str:
        return f"the served version {self.version}" + (", as it was evaluated," if self.as_evaluated else "")


@dataclass(frozen=True)
class Evidence:
    kind: str
    figure: str  # what the values are, such as "NDCG@10"
    value: float | None  # None if all cases are scripted
    popularity: float
    baseline: BaselineEvidence | None = None
    served: ServedEvidence | None = None
    finite: bool = True
    ranks: bool = True  # its scores tell items apart


class Decision(NamedTuple):
    blessed: bool
    reason: str
    fallback: str | None = None


def decide(evidence: Evidence, tolerance: float, accept_change: bool = False) -> Decision:
    """`accept_change` is the operator's word that this data is meant, even if it is older than what is served."""
    if not accept_change and (fault := _data_fault(evidence)):
        return Decision(False, f"{fault} {_OVERRIDE}")
    if fault := _model_fault(evidence) or _loss_to_baselines(evidence) or _loss_to_served(evidence, tolerance):
        return Decision(False, fault, _fallback(evidence, tolerance))
    return Decision(True, _praise(evidence))


def is_clearly_below(lead: Estimate, other: float, margin: float = CLEAR_LOSS) -> bool:
    """Whether even the top of the lead's interval is a loss of more than `margin`, as a share of the other's figure."""
    return lead.high < -margin * other


def standing(metrics: Metrics, name: str) -> str:
    """How a model stands against the best baseline, in a sentence."""
    model = metrics.models[name]
    lead, value = model.lead_over_baseline, model.gate_value
    if lead is None or value is None:
        return f"`{name}` was compared with no baseline."
    if lead.low > 0:
        verb = "beats"
    elif lead.high < 0:
        verb = "loses to"
    else:
        verb = f"is {'ahead of' if lead.value > 0 else 'no better than'}, but within noise of,"
    return (
        f"`{name}` {verb} the best baseline, `{model.best_baseline}`: "
        f"{model.gate_figure} is {value:.4f} against {value - lead.value:.4f}."
    )


def _data_fault(evidence: Evidence) -> str | None:
    """What makes everything that was trained on this log unfit, the baselines included."""
    served = evidence.served
    if served is None:
        return None
    if served.learned_beyond_log is not None:
        until = datetime.fromtimestamp(served.learned_beyond_log, timezone.utc)
        return (
            f"The log ends before {until:%Y-%m-%d %H:%M:%S} UTC, up to which the served version {served.version} has "
            "learned. Was the export read while it was being written?"
        )
    if served.fault:
        return None
    if evidence.value is None:
        return f"Every test case is scripted, so it cannot be compared with the served version {served.version}."
    if not served.comparisons and evidence.kind != "popularity":
        return f"It cannot be compared with the served version {served.version}, which may have learned every case."
    return None


def _model_fault(evidence: Evidence) -> str | None:
    if not evidence.finite:
        return "Some of its scores are not finite numbers."
    if not evidence.ranks and evidence.kind not in BASELINES:
        return "It gives every item the same score."
    return None


def _loss_to_baselines(evidence: Evidence) -> str | None:
    baseline, served = evidence.baseline, evidence.served
    if evidence.kind in BASELINES or baseline is None:
        return None
    if evidence.value is None:
        return "Every test case is scripted, so nothing shows that it beats a baseline."
    ours = f"Its {evidence.figure} of {evidence.value:.4f}"
    if evidence.value <= evidence.popularity:
        return f"{ours} does not beat popularity's {evidence.popularity:.4f}."
    if is_clearly_below(baseline.lead, baseline.value):
        return f"{ours} is clearly below the {baseline.value:.4f} of the best baseline, `{baseline.name}`."
    if served and served.fault and baseline.lead.value < 0:
        return (
            f"{ours} is below the {baseline.value:.4f} of the best baseline, `{baseline.name}`, which is all that it "
            f"can be compared with: the served version {served.version} is unfit, since {served.fault}."
        )
    return None


def _loss_to_served(evidence: Evidence, tolerance: float) -> str | None:
    served = evidence.served
    # A served baseline is a fallback, and today's baselines have stood in for it already. A model that is better
    # overall must be able to replace it, even if new customers are served a little worse.
    if served is None or evidence.kind == "popularity" or (served.kind in BASELINES and evidence.kind not in BASELINES):
        return None
    for segment, result in served.comparisons.items():
        if is_clearly_below(result.difference, result.served, tolerance):
            return (
                f"It is worse than {served.title} {COMPARED_SEGMENTS[segment]}, beyond noise: {evidence.figure} is "
                f"{result.model:.4f} against {result.served:.4f} on the same {result.cases:,} cases."
            )
    return None


def _fallback(evidence: Evidence, tolerance: float) -> str | None:
    """The best baseline, unless customers are better off with what is served."""
    baseline, served = evidence.baseline, evidence.served
    if baseline is None:
        return None
    if served is None or served.fault:
        return baseline.name
    if (result := baseline.against_served) is None:
        return None
    if served.kind in BASELINES:  # yesterday's fallback must not go stale
        return None if is_clearly_below(result.difference, result.served, tolerance) else baseline.name
    return baseline.name if result.difference.low > 0 else None


def _praise(evidence: Evidence) -> str:
    baseline, served = evidence.baseline, evidence.served
    if evidence.kind in BASELINES or baseline is None:
        reason = "It is a baseline, so it need not beat one."
    else:
        verb = "beats" if baseline.lead.value > 0 else "is not clearly below"
        reason = (
            f"Its {evidence.figure} of {evidence.value:.4f} {verb} the {baseline.value:.4f} of the best baseline, "
            f"`{baseline.name}`."
        )
    if served and (overall := served.comparisons.get("all")):
        reason += (
            f" Against {served.title} it scores {overall.model:.4f} to {overall.served:.4f} on the same "
            f"{overall.cases:,} cases."
        )
    elif served and served.fault:
        reason += f" It replaces the served version {served.version}, which is unfit, since {served.fault}."
    elif served:
        reason += f" It was not compared with the served version {served.version}."
    return reason
