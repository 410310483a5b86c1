"""How the host feeds an accelerator, for the default model as a GPU would train it.

    python benchmarks/accelerator.py CONFIG [--json] [--hlo NAME]

It needs no accelerator: the batches are made on one core, up to tensors that are ready to copy. `--hlo NAME` also
writes the whole compiled update as an XLA module, NAME.pb, and its arguments as NAME.npz, for timing on a machine that
has a GPU but no TensorFlow. Dropout is off there, so that the module's loss can be checked against the one printed.
"""

import argparse
import json
import os
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import tensorflow as tf
from upath import UPath

from afra.data.sequences.generate import generate
from afra.models.features.training_data import TrainingData
from afra.models.learner import Runtime
from afra.models.training.neural_learner import every_event
from afra.models.training.train_step import TrainStep
from afra.models.training.trainer import read_task
from afra.models.transformer.batches import Batch
from afra.models.transformer.learner import TransformerLearner
from afra.schemas.config_file import load_config
from afra.schemas.dataset import Dataset
from afra.schemas.sequences import Part

GPU = Runtime(compiled=True, half_scores=True, half_layers=True)
STEPS = 600
WITHOUT_DROPOUT = ["models.afra.dropout=0", "models.afra.id_dropout=0"]


def measure(learner: TransformerLearner, data: TrainingData) -> dict[str, float]:
    stream = learner.passes(data, every_event, np.random.default_rng(0))
    started = time.perf_counter()
    batches = list(islice(stream, STEPS))
    seconds = time.perf_counter() - started
    targets = np.array([np.count_nonzero(batch.targets.weight) for batch in batches])
    size = sum(tensor.numpy().nbytes for tensor in tf.nest.flatten(batches[0]))
    return {
        "host_targets_per_second": targets.sum() / seconds,
        "bytes_per_target": size / targets.mean(),
        "padding_share": 1 - targets.mean() / len(batches[0].targets.weight),
        "smallest_step_share": targets.min() / targets.mean(),
        "targets_per_step": targets.mean(),
    }


def value_of(captured: tf.Tensor) -> tf.Tensor:
    """A function captures a variable as its handle, and does not list those that it only writes to."""
    if captured.dtype != tf.resource:
        return captured
    return tf.raw_ops.ReadVariableOp(resource=captured, dtype=captured._handle_data.shape_and_type[0].dtype)


def write_module(learner: TransformerLearner, batch: Batch, name: str) -> float:
    """Returns the loss that the module should give."""
    step, arguments = TrainStep(learner.network, 0.1, GPU), ([batch], tf.constant(0.001))
    function = step.update.get_concrete_function(*arguments)
    np.savez(f"{name}.npz", *tf.nest.flatten(arguments), *map(value_of, function.captured_inputs))
    Path(f"{name}.pb").write_bytes(step.update.experimental_get_compiler_ir(*arguments)(stage="hlo_serialized"))
    return float(step.update(*arguments))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--hlo", metavar="NAME")
    arguments = parser.parse_args()
    config = load_config(arguments.config, WITHOUT_DROPOUT if arguments.hlo else [], ["afra"])
    with tempfile.TemporaryDirectory() as folder:
        dataset = Dataset(UPath(folder))
        generate(config, dataset)
        task, data = read_task(config, "afra", dataset, dataset.catalogue.trained(), Part.TRAIN)
        learner = TransformerLearner(task, None, GPU)
        for term in learner.network.terms.used.values():
            term.count(data, task)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        figures = measure(learner, data)
        if arguments.hlo:
            batch = next(learner.passes(data, every_event, np.random.default_rng(0)))
            figures["loss"] = write_module(learner, batch, arguments.hlo)
    print(
        json.dumps(figures) if arguments.json else "\n".join(f"{key}: {value:,.3f}" for key, value in figures.items())
    )


if __name__ == "__main__":
    main()
