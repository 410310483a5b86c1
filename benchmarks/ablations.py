"""What each idea of the default model is worth, on validation data alone.

    python benchmarks/ablations.py CONFIG [--ideas repeats prior] [--set models.afra.max_steps=3000]

The log's test events are dropped first. With `leave_last` the validation events stand in for them, and otherwise
the days before the test period do. The model is asked through its export, as always.
"""

import argparse
import json
import tempfile
from datetime import date, datetime, timezone

import numpy as np
import tensorflow as tf
from msgspec.structs import replace
from upath import UPath

from afra.data.sequences.generate import generate
from afra.data.sequences.records import read_blocks
from afra.models.training.hardware import detect_runtime
from afra.models.training.trainer import train
from afra.schemas.config.root import Config
from afra.schemas.config_file import load_config
from afra.schemas.dataset import Dataset
from afra.schemas.sequences import Part, Sequences
from afra.serving.client.recommender import Recommender
from afra.serving.client.request_builder import RequestWriter, batched
from afra.serving.graph.export import export_model
from afra.storage.memory import share_one_heap

WITHOUT = {
    "nothing": {},
    "repeats": {"repeats": False},
    "skip_seen": {"skip_seen": False},
    "transitions": {"transitions": False},
    "own_items": {"own_items": False},
    "pooling": {"pooling": False},
    "cosine": {"cosine_scale": 0.0},
    "shuffle": {"shuffle": False},
    "features": {"items": "ids"},
    "id_shrinkage": {"id_shrinkage": 0.0, "feature_weight": 1.5},
    "prior": {"prior": False},
    "gaps": {"time": "none"},
    "age_curve": {"age_curve": False},
    "period": {"period": False},
    "context": {"context": "none"},
    "blocks": {"block": "standard", "positions": "absolute"},
    "sampling": {"loss": "softmax"},
}


def without_test(config: Config, dataset: Dataset) -> Sequences:
    """Writes the dataset, less its test events, and returns what is left."""
    summary = generate(config, dataset)
    if summary.test_from is not None:
        first_tested = datetime.fromtimestamp(summary.test_from, timezone.utc).date()
        last_day = max(day for day in map(date.fromisoformat, summary.days) if day < first_tested)
        generate(replace(config, split=replace(config.split, last_day=last_day)), dataset)
        return Sequences.join(list(read_blocks(dataset.record_files)))
    events = Sequences.join(list(read_blocks(dataset.record_files)))
    events = events.where(events.part != Part.TEST)
    for file in dataset.record_files:
        UPath(file).unlink()
    with tf.io.TFRecordWriter(str(dataset.records_folder / "validation.tfrecord")) as writer:
        writer.write(events.to_bytes())
    return events


def ndcg_at_10(model: UPath, dataset: Dataset, events: Sequences) -> float:
    target = dataset.catalogue.target
    cases = np.flatnonzero(events.target & (events.part != Part.TRAIN))
    client, requests = Recommender(model), RequestWriter(dataset.catalogue).requests(events, cases, k=10)
    lists = np.concatenate([client.run(batch)[0] for batch in batched(requests)])
    truth = np.array(target.ids.take(events.item[cases]).cast("binary").to_pylist(), object)
    return float(((lists == truth[:, None]) @ (1 / np.log2(np.arange(2, 12)))).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("--ideas", nargs="+", choices=WITHOUT, default=list(WITHOUT))
    parser.add_argument("--set", action="append", default=[], metavar="KEY.PATH=VALUE")
    arguments = parser.parse_args()
    config = load_config(arguments.config, arguments.set, ["afra"])
    share_one_heap()
    detect_runtime()  # it sets TensorFlow's threads, so it comes before any reading
    with tempfile.TemporaryDirectory() as folder:
        dataset = Dataset(UPath(folder, "dataset"))
        events = without_test(config, dataset)
        for idea in arguments.ideas:
            changed = replace(config, models={"afra": replace(config.models["afra"], **WITHOUT[idea])})
            card = train(changed, "afra", dataset, UPath(folder, idea))
            export_model(changed, "afra", dataset.catalogue.trained(), UPath(folder, idea), UPath(folder, idea))
            figures = {
                "ndcg@10": round(ndcg_at_10(UPath(folder, idea), dataset, events), 4),
                "steps": card.training.steps,
            }
            print(json.dumps({"log": config.name, "without": idea, **figures}), flush=True)


if __name__ == "__main__":
    main()
