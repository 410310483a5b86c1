"""The mean of several runs, each trained and tested on a log with a different last day."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from msgspec import Struct
from msgspec.structs import asdict

from afra.schemas.errors import InputError
from afra.schemas.metrics import MODES, Figures, Metrics, ModelMetrics
from afra.schemas.sequences import DAY


class Spread(Struct):
    mean: float
    lowest: float
    highest: float
    runs: int  # fewer than all, for a segment that had no case on some day


class ModelAverage(Struct):
    realtime: dict[str, dict[str, Spread]]
    batch: dict[str, dict[str, Spread]]
    live: dict[str, dict[str, Spread]]
    baskets: dict[str, dict[str, Spread]]
    lists: dict[str, Spread]


def average_runs(runs: dict[str, Metrics]) -> dict[str, ModelAverage]:
    """By model. Each run weighs the same, however many cases it has. `runs` is keyed by what an error calls each."""
    first_name, first = next(iter(runs.items()))
    last_days: dict[int, str] = {}
    for name, run in runs.items():
        if run.models.keys() != first.models.keys():
            raise InputError(f"{first_name} has {', '.join(first.models)}, but {name} has {', '.join(run.models)}")
        if run.test_period is None:
            raise InputError(f"{name} is of a log without times, which has no last day")
        if (day := run.test_period[1] // DAY) in last_days:
            raise InputError(f"{last_days[day]} and {name} end on the same day")
        last_days[day] = name
    return {name: _average([run.models[name] for run in runs.values()]) for name in first.models}


def _average(runs: list[ModelMetrics]) -> ModelAverage:
    tables = {key: _average_figures([getattr(run, key) for run in runs]) for key in (*MODES, "baskets")}
    return ModelAverage(**tables, lists=_spreads([asdict(run.lists) for run in runs]))


def _average_figures(runs: list[Figures]) -> dict[str, dict[str, Spread]]:
    segments = dict.fromkeys(segment for figures in runs for segment in figures)
    return {segment: _spreads([figures.get(segment, {}) for figures in runs]) for segment in segments}


def _spreads(rows: Sequence[Mapping[str, float | None]]) -> dict[str, Spread]:
    columns: dict[str, list[float]] = {}
    for row in rows:
        for key, value in row.items():
            if value is not None:
                columns.setdefault(key, []).append(value)
    return {key: Spread(fmean(values), min(values), max(values), len(values)) for key, values in columns.items()}
