"""Rolling-origin evaluation: a run for each of the log's last days, as if the log had ended there."""

import logging
from datetime import date

from msgspec.structs import replace

from afra.data.sequences.ingestion import check_tables
from afra.pipeline.local import run_pipeline
from afra.schemas.config.root import Config
from afra.schemas.errors import InputError
from afra.schemas.files import Location, locate
from afra.schemas.metrics import Metrics
from afra.schemas.sequences import DAY

log = logging.getLogger(__name__)


def run_backtest(config: Config, days: int, output: Location) -> dict[str, Metrics]:
    """By output folder, which is `output`/<date>. A refusal by the gate stops nothing."""
    runs, tested = {}, set()
    for number, day in enumerate(_last_days(config, days), 1):
        log.info("Day %d of %d: %s", number, days, day)
        # Nothing is served from these folders, and the metrics come before the catch-up and the lists.
        until_then = replace(config, split=replace(config.split, last_day=day, catch_up=False), batch=None)
        folder = locate(output) / day.isoformat()
        metrics = run_pipeline(until_then, folder)
        last_case = metrics.test_period[1] // DAY if metrics.test_period else None
        if last_case in tested:
            log.warning("%s has events but no test case, so it is left out of the mean", day)
        else:
            runs[str(folder)] = metrics
        tested.add(last_case)
    return runs


def _last_days(config: Config, count: int) -> list[date]:
    summary = check_tables(replace(config, split=replace(config.split, window_days=None)))
    if summary.last_time is None:
        raise InputError(f"{config.events.label} has no times, so it has no days to test on")
    days = sorted(date.fromisoformat(day) for day, events in summary.days.items() if events)
    if count >= len(days):
        raise InputError(f"--days {count}: the log has {len(days)} day(s) with events, and one is needed to train on")
    return days[-count:]
