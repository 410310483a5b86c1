"""From an evaluation's own folder to the output folder, and what the run then says of the gate."""

from upath import UPath

from afra.evaluation.served import Served
from afra.schemas.errors import RefusedError
from afra.schemas.files import locate, read_json, write_json
from afra.schemas.metrics import METRICS_FILE, REPORT_FILE, Metrics, read_metrics
from afra.schemas.model_card import read_card
from afra.storage.output import Output, remove
from afra.storage.registry import evaluated_version, keep_evaluated, served

_MODELS_FILE = "models.json"


def served_versions(output: Output, names: list[str]) -> dict[str, Served]:
    """What the gate compares these models with."""
    versions = {name: version for name in names if (version := served(output, name))}
    return {name: Served(version, evaluated_version(output, version)) for name, version in versions.items()}


def note_scored_models(evaluation: UPath, models: dict[str, UPath]) -> None:
    write_json(evaluation / _MODELS_FILE, {name: str(model) for name, model in models.items()})


def scored_models(evaluation: UPath) -> dict[str, UPath]:
    return {name: locate(model) for name, model in read_json(evaluation / _MODELS_FILE, dict[str, str]).items()}


def publish_evaluation(output: Output, evaluation: UPath) -> None:
    """Copies the models as they were scored, the metrics and the report."""
    metrics = read_metrics(evaluation)
    for name, model in scored_models(evaluation).items():
        keep_evaluated(output, name, model, metrics.models[name].gate_figure, metrics.models[name].gate_value)
        remove(output.checkpoints(name))
    for file in (REPORT_FILE, METRICS_FILE):
        output.write(output.folder / file, (evaluation / file).read_bytes())


def require_blessed(output: Output, metrics: Metrics) -> None:
    """Raises if the gate refused the first model, and says what clients get now."""
    name, first = next(iter(metrics.models.items()))
    if first.blessed:
        return
    if (version := served(output, name)) is None:
        outcome = "nothing is served under that name yet"
    elif (stand_in := read_card(version).name) != name:
        outcome = f"the baseline `{stand_in}` is served in its place"
    else:
        outcome = "what is served stays"
    raise RefusedError(f"the gate refused `{name}`, so {outcome}: {first.reason}")
