"""afra check"""

import shlex
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from afra.cli.options import ConfigFile, Overrides
from afra.schemas.config.root import Config
from afra.schemas.config_file import load_config

if TYPE_CHECKING:
    from afra.schemas.summary import Summary, Thinness

SHOWN = 8  # of the actions, categories and stores; --json has them all


def check(
    config: ConfigFile,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")] = False,
    overrides: Overrides = None,
) -> None:
    """Read the tables as a run would, and report counts, problems and data thinness."""
    from afra.data.sequences.ingestion import check_tables
    from afra.data.sources.problems import describe

    loaded = load_config(config, overrides or ())
    summary = check_tables(loaded)
    if loaded.evaluation.positions:
        from afra.evaluation.diagnostics.discount import fit_discount

        fit_discount(loaded.evaluation.positions)
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(summary)).decode())
        return
    sections = {
        "Data": list(_counts(summary, loaded)),
        "Thinness": list(_thinness(summary.thinness, loaded)) if summary.thinness else [],
        "Problems": list(map(describe, summary.problems)),
        "Warnings": summary.warnings,
        "A run would stop": summary.stops,
    }
    for title, lines in sections.items():
        if lines:
            print(title, *(f"  {_printable(line)}" for line in lines), "", sep="\n")
    if not summary.stops:
        settings = [word for override in overrides or () for word in ("--set", override)]
        print(f"Ready. Next: {shlex.join(['afra', 'run', config, '--output', 'out', *settings])}")


def _counts(summary: "Summary", config: Config) -> Iterator[str]:
    yield f"{summary.events:,} events of {summary.users:,} users; {sum(summary.skipped.values()):,} left out"
    if summary.first_time is not None and summary.last_time is not None:
        yield f"from {_when(summary.first_time)} to {_when(summary.last_time)}"
    for name, count in summary.items.items():
        yield f"{name}: {count:,} with events, of {summary.catalogue[name]:,} in the catalogue"
    if actions := sorted(summary.actions.items(), key=lambda pair: -pair[1]):
        yield "actions: " + ", ".join(f"{name} {count:,}" for name, count in actions[:SHOWN]) + _more(len(actions))
    test = "each user's last" if summary.test_days is None else f"in the last {summary.test_days} day(s)"
    yield f"{summary.trained_targets:,} targets to train on, and {summary.cases:,} test cases: {test}"


def _thinness(thinness: "Thinness", config: Config) -> Iterator[str]:
    yield f"Distinct customers per item, thinnest first. The MARS paper's stores needed {thinness.enough}."
    yield f"{'':32}{'items':>10}{'customers':>11}{'days needed':>13}"
    groups = (("", {"all": thinness.overall}), (config.recommend.category, thinness.categories))
    for column, densities in (*groups, (config.events.store, thinness.stores)):
        for value, density in list(densities.items())[:SHOWN]:
            label, needed = f"{column}={value}" if column else value, density.days_needed
            counts = f"{density.items:>10,}{density.customers_per_item:>11,.1f}{f'{needed:,}' if needed else '-':>13}"
            yield f"{label:32.31}{counts}{'  thin' * (density.customers_per_item < thinness.enough)}"
        if len(densities) > SHOWN:
            yield _more(len(densities)).strip()


def _more(count: int) -> str:
    return f" and {count - SHOWN:,} more" if count > SHOWN else ""


def _when(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, timezone.utc):%Y-%m-%d %H:%M} UTC"


def _printable(line: str) -> str:
    """A table's own text cannot move the cursor or recolour the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line)
