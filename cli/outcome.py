"""How a run ends on the screen: a table of the models, and where things were written."""

import os

from upath import UPath

from afra.cli.plain_table import print_table
from afra.evaluation.gate import standing
from afra.pipeline.local import Outcome
from afra.schemas.config.root import Config
from afra.schemas.files import is_local
from afra.schemas.metrics import GATE_METRIC, METRICS_FILE, REPORT_FILE
from afra.schemas.model_card import newest_version
from afra.storage.output import Output
from afra.storage.registry import is_withdrawn, read_origin, served

_SHOWN = {GATE_METRIC: "NDCG@10", "recall@10": "Recall@10", "mrr@10": "MRR@10"}


def show_outcome(config: Config, outcome: Outcome, folder: str) -> None:
    output, metrics = Output.at(folder), outcome.metrics
    first, *others = config.models
    judged = metrics.models[first]
    gate_column = [] if judged.gate_figure in _SHOWN.values() else [judged.gate_figure]
    rows = []
    for name, result in metrics.models.items():
        overall = result.realtime.get("all", {})
        figures = [overall.get(key) for key in _SHOWN]
        figures += [result.gate_value if result.gate_figure == figure else None for figure in gate_column]
        cells = ["" if value is None else f"{value:.4f}" for value in figures]
        fate = _fate(output, outcome, name) if name in config.models else "only compared with"
        title = f"{name} (best baseline)" if name == judged.best_baseline else name
        rows.append([title, *cells, f"{result.train_seconds:.0f} s", fate])
    print_table(["Model", *_SHOWN.values(), *gate_column, "Training", "Gate"], rows)
    print(standing(metrics, first), end="\n\n")
    for name in others:  # the first one's refusal is the command's last word
        if not metrics.models[name].blessed:
            print(f"{name} was refused: {metrics.models[name].reason}\n")

    places = {f"Serving {name}": served(output, name) for name in config.models}
    places |= {"Report": output.folder / REPORT_FILE, "Metrics": output.folder / METRICS_FILE}
    places |= {"Lists": output.lists(config.batch.format) if config.batch else None, "TensorBoard": output.tensorboard}
    written = {label: place for label, place in places.items() if place and place.exists()}
    for label, place in written.items():
        print(f"{label:<{max(map(len, written))}}  {short(place)}")


def _fate(output: Output, outcome: Outcome, name: str) -> str:
    result = outcome.metrics.models[name]
    if not result.blessed:
        return f"refused; {result.fallback} stands in" if result.fallback else "refused"
    if name in outcome.pushed:
        return "pushed"
    evaluated = newest_version(output.evaluated(name))
    return "withdrawn" if evaluated and is_withdrawn(output, name, read_origin(evaluated)) else "already served"


def short(path: UPath) -> str:
    """From the working folder, if it lies under that."""
    return str(path).removeprefix(os.getcwd() + os.sep) if is_local(path) else str(path)
