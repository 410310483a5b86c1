"""afra check"""

import shlex
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from afra.cli.options import ConfigFile, Overrides
from afra.schemas.config.root import Config
from afra.schemas.config_file import UNSURE, load_config
from afra.schemas.files import locate

if TYPE_CHECKING:
    from afra.schemas.summary import Summary, Thinness

SHOWN = 8  # of the actions; --json has them all


def check(
    config: ConfigFile,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")] = False,
    overrides: Overrides = None,
) -> None:
    """Read the tables as a run would, and report what would stop it or make its model wrong."""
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
    unsure = [line.strip() for line in locate(config).read_text(errors="replace").splitlines() if f"# {UNSURE}" in line]
    sections = {
        "A run would stop": summary.stops,
        "Look at this first": summary.doubts + unsure,
        "Data": list(_counts(summary, loaded)),
        "Problems": list(map(describe, summary.problems)),
        "Warnings": [warning for warning in summary.warnings if warning not in summary.doubts],
        "Thinness": list(_thinness(summary.thinness, loaded)) if summary.thinness else [],
    }
    for title, lines in sections.items():
        if lines:
            print(title, *(f"  {printable(line)}" for line in lines), "", sep="\n")
    if not summary.stops:
        settings = [word for override in overrides or () for word in ("--set", override)]
        verdict = "If all of the above is as it should be:" if summary.doubts or unsure else "Ready. Next:"
        print(verdict, shlex.join(["afra", "run", config, "--output", "out", *settings]))


def _counts(summary: "Summary", config: Config) -> Iterator[str]:
    yield f"{summary.events:,} events of {summary.users:,} users; {sum(summary.skipped.values()):,} left out"
    if summary.first_time is not None and summary.last_time is not None:
        yield f"from {_when(summary.first_time)} to {_when(summary.last_time)}"
    for name, count in summary.items.items():
        yield f"{name}: {count:,} with events, of {summary.catalogue[name]:,} in the catalogue"
    if actions := sorted(summary.actions.items(), key=lambda pair: -pair[1]):
        yield "actions: " + ", ".join(f"{name} ({count:,})" for name, count in actions[:SHOWN]) + _more(len(actions))
    if summary.negative_events:
        yield f"{summary.negative_events:,} negative events, such as returns, which are never targets"
    if summary.baskets and (config.events.basket or summary.baskets.mean_size >= 1.05):
        yield f"{summary.baskets.count:,} baskets of {summary.baskets.mean_size:.1f} targets on average"
    yield f"{summary.repeat_share:.0%} of the targets are repeats of an item that the user had before"
    test = "each user's last" if summary.test_days is None else f"in the last {summary.test_days} day(s)"
    yield f"{summary.trained_targets:,} targets to train on, and {summary.cases:,} test cases: {test}"


def _thinness(thinness: "Thinness", config: Config) -> Iterator[str]:
    """One line each for the whole log, the categories and the stores. --json and the report have every one."""
    overall = thinness.overall.customers_per_item
    yield f"{overall:,.1f} distinct customers per item. The MARS paper's stores needed {thinness.enough}."
    for column, densities in ((config.recommend.category, thinness.categories), (config.events.store, thinness.stores)):
        if thin := [value for value, density in densities.items() if density.customers_per_item < thinness.enough]:
            largest = max(thin, key=lambda value: densities[value].items)
            example = f"{column}={largest} with {densities[largest].customers_per_item:,.1f}"
            yield f"{len(thin):,} of {len(densities):,} values of `{column}` have fewer, such as {example}"


def _more(count: int) -> str:
    return f" and {count - SHOWN:,} more" if count > SHOWN else ""


def _when(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, timezone.utc):%Y-%m-%d %H:%M} UTC"


def printable(line: str) -> str:
    """A table's own text cannot move the cursor or recolour the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line)
