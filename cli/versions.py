"""`afra versions`"""

from datetime import datetime, timezone
from json import dumps
from typing import Annotated, Any

import typer

from afra.cli.options import RunFolder
from afra.cli.plain_table import print_table
from afra.schemas.errors import InputError
from afra.storage.output import Output
from afra.storage.registry import served
from afra.storage.trainings import PushedTraining, pushed_trainings, served_models


def versions(folder: RunFolder, json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """List each model's trainings, newest first, and show which one is served."""
    output = Output.at(folder)
    models = {
        name: [
            _describe(training, served(output, name) in training.versions)
            for training in pushed_trainings(output, name)
        ]
        for name in served_models(output)
    }
    if not models:
        raise InputError(f"{output.folder} serves no model: expected the output folder of `afra run`")
    if json:
        print(dumps({"models": models}, indent=2))
        return
    rows = [_row(name, training) for name, trainings in models.items() for training in trainings]
    print_table(("Model", "Kind", "Trained (UTC)", "Data until (UTC)", "Gate's figure", "Version", "State"), rows)


def _describe(training: PushedTraining, is_served: bool) -> dict[str, Any]:
    return {
        "version": int(training.versions[-1].name),
        "kind": training.card.kind,
        "trained_at": training.evaluated_at,
        "learned_until": training.card.learned_until,
        "gate_figure": training.origin.gate_figure or None,
        "gate_value": training.origin.gate_value,
        "served": is_served,
        "withdrawn": training.withdrawn,
    }


def _row(name: str, training: dict[str, Any]) -> list[str]:
    figure = f"{training['gate_figure']} {training['gate_value']:.4f}" if training["gate_value"] is not None else ""
    state = "served" if training["served"] else "withdrawn" if training["withdrawn"] else ""
    times = [_moment(training[key]) for key in ("trained_at", "learned_until")]
    return [name, training["kind"], *times, figure, str(training["version"]), state]


def _moment(seconds: int | None) -> str:
    return "" if seconds is None else f"{datetime.fromtimestamp(seconds, timezone.utc):%Y-%m-%d %H:%M}"
