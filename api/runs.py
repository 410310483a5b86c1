"""Runs and their results."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import pandas as pd

from afra.pipeline.local import run_pipeline
from afra.schemas import metrics as stored
from afra.schemas.config_file import load_config
from afra.schemas.errors import InputError
from afra.schemas.files import Location, locate


def run(
    config: Location, output: Location, *, models: Sequence[str] = (), settings: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Runs the pipeline as `afra run` does and returns its metrics. A refusal raises nothing: read `blessed`."""
    overrides = [f"{key}={json.dumps(value, default=str)}" for key, value in (settings or {}).items()]
    names = [models] if isinstance(models, str) else models
    return msgspec.to_builtins(run_pipeline(load_config(config, overrides, names), output))


def read_metrics(output: Location) -> dict[str, Any]:
    """The content of the latest run's metrics.json."""
    try:
        return msgspec.to_builtins(stored.read_metrics(locate(output)))
    except FileNotFoundError:
        raise InputError(f"{output} holds no metrics.json: expected the output folder of a run") from None


def metrics_table(metrics: Mapping[str, Any]) -> pd.DataFrame:
    """A row per model, mode and segment, and a column per metric."""
    rows = {
        (name, mode, segment): figures
        for name, model in metrics["models"].items()
        for mode in stored.MODES
        for segment, figures in model.get(mode, {}).items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["model", "mode", "segment"]).sort_index()
