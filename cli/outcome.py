"""How a run ends on the screen: a table of the models, and where things were written."""

import os

from upath import UPath

from afra.cli.plain_table import print_table
from afra.schemas.config.root import Config
from afra.schemas.metrics import GATE_METRIC, METRICS_FILE, REPORT_FILE, Metrics
from afra.storage.output import Output, is_local
from afra.storage.registry import served

_SHOWN = {GATE_METRIC: "NDCG@10", "recall@10": "Recall@10", "mrr@10": "MRR@10"}


def show_outcome(config: Config, metrics: Metrics, folder: str) -> None:
    output = Output.at(folder)
    rows = []
    for name, result in metrics.models.items():
        gate = "only compared with" if name not in config.models else "pushed" if result.blessed else "refused"
        overall = result.realtime.get("all", {})
        cells = [f"{overall[key]:.4f}" if key in overall else "" for key in _SHOWN]
        rows.append([name, *cells, f"{result.train_seconds:.0f} s", gate])
    print_table(["Model", *_SHOWN.values(), "Training", "Gate"], rows)
    for name, result in list(metrics.models.items())[1:]:  # the first one's refusal is the command's last word
        if not result.blessed:
            print(f"{name} was refused: {result.reason}\n")

    places = {f"Serving {name}": served(output, name) for name in config.models}
    places |= {"Report": output.folder / REPORT_FILE, "Metrics": output.folder / METRICS_FILE}
    places |= {"Lists": output.lists(config.batch.format) if config.batch else None, "TensorBoard": output.tensorboard}
    written = {label: place for label, place in places.items() if place and place.exists()}
    for label, place in written.items():
        print(f"{label:<{max(map(len, written))}}  {short(place)}")


def short(path: UPath) -> str:
    """From the working folder, if it lies under that."""
    return str(path).removeprefix(os.getcwd() + os.sep) if is_local(path) else str(path)
