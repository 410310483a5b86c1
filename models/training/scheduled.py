"""Training as a scheduled run does it: warm from what is served, resumed after a kill, and with a recorded origin."""

from uuid import uuid4

import msgspec
from upath import UPath

from afra.data.digests import digest, read_digests
from afra.models.training.trainer import catch_up, train
from afra.schemas.config.models import NeuralOptions
from afra.schemas.config.root import Config
from afra.schemas.dataset import Dataset
from afra.schemas.summary import read_summary
from afra.storage.output import Output
from afra.storage.registry import Origin, evaluated_version, read_origin, served, write_origin


def train_model(config: Config, name: str, dataset: Dataset, output: Output, destination: UPath) -> None:
    """`config` should hold only what shapes this training, since it also tells one training from another."""
    warm_from = []
    if getattr(config.models[name], "warm_start", False) and (current := served(output, name)):
        warm_from = [model for model in (current, evaluated_version(output, current)) if model]
    tables, options = read_digests(dataset), msgspec.json.encode(config)
    # TFX gives each attempt a new folder. This name is the same for every attempt at the same work, and for no other.
    work = digest(tables, options, *(read_origin(model).training for model in warm_from))[:16]
    train(
        config,
        name,
        dataset,
        destination,
        log_dir=output.tensorboard / name / work if isinstance(config.models[name], NeuralOptions) else None,
        checkpoint_dir=output.checkpoints(name) / work,
        warm_from=warm_from,
    )
    summary = read_summary(dataset)  # a warehouse's events have no digest, and are told apart by this
    recipe = digest(tables.events, summary.events, summary.last_time, options)
    # On every worker, since TFX wants the folder to exist.
    write_origin(destination, Origin(training=uuid4().hex, recipe=recipe))


def catch_up_model(config: Config, name: str, dataset: Dataset, evaluated: UPath, destination: UPath) -> None:
    catch_up(config, name, dataset, evaluated, destination)
    write_origin(destination, read_origin(evaluated))
