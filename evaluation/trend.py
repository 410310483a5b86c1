"""The headline figures of the runs so far. Each metrics.json hands them on to the next."""

from msgspec import DecodeError
from upath import UPath

from afra.schemas.kinds import BASELINES
from afra.schemas.metrics import GATE_METRIC, Metrics, RunSummary, read_metrics

KEPT_RUNS = 365


def extend_trend(previous_run: UPath | None, metrics: Metrics) -> list[RunSummary]:
    """The earlier runs and this one. Of several runs on the same cases, the latest stands."""
    latest = _summary(metrics)
    earlier = _earlier_runs(previous_run) if previous_run else []
    if latest.tested_until is not None:
        earlier = [run for run in earlier if run.tested_until != latest.tested_until]
    return [*(run for run in earlier if run != latest), latest][-KEPT_RUNS:]


def _earlier_runs(folder: UPath) -> list[RunSummary]:
    try:
        previous = read_metrics(folder)
    except (FileNotFoundError, DecodeError):  # a lost chart must not stop a run
        return []
    return previous.trend or [_summary(previous)]


def _summary(metrics: Metrics) -> RunSummary:
    (name, first), *others = metrics.models.items()
    baselines = [model.realtime["all"][GATE_METRIC] for _, model in others if model.kind in BASELINES]
    return RunSummary(
        model=name,
        tested_until=metrics.test_period[1] if metrics.test_period else None,
        ndcg=first.realtime["all"][GATE_METRIC],
        baseline_ndcg=max(baselines, default=None),
        blessed=first.blessed,
    )
