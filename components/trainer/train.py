"""The three ways to make a model: train it, catch it up on the held-out events, or give it today's catalogue."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pkgutil import resolve_name

import msgspec
import numpy as np
from upath import UPath

from afra.components.memory import release_memory
from afra.components.records import read_blocks
from afra.components.trainer.hardware import harness_here, is_chief
from afra.components.trainer.progress import Progress
from afra.components.trainer.storage import STATE, read_state, write_model
from afra.models.keys import State
from afra.models.learner import Harness, Learner, Task
from afra.models.log import Log
from afra.models.usage import Usage
from afra.schemas.catalogue import Catalogue
from afra.schemas.config import Config
from afra.schemas.dataset import Dataset
from afra.schemas.errors import InputError
from afra.schemas.kinds import KINDS, ModelOptions
from afra.schemas.model_card import ModelCard, Training, read_card
from afra.schemas.sequences import Part, Sequences

# Options that may change under a warm start.
_NOT_SHAPING = ("max_seconds", "max_steps", "seed", "warm_start", "half_life_days")

logger = logging.getLogger(__name__)


def train(
    config: Config,
    name: str,
    dataset: Dataset,
    destination: UPath,
    *,
    log_dir: UPath | None = None,
    checkpoint_dir: UPath | None = None,
    warm_from: Sequence[UPath] = (),
) -> ModelCard:
    """The evaluated model. It sees no test event, and starts warm only from a model that saw none either."""
    options, harness = config.models[name], harness_here()
    learner_class(options)  # imported before the clock starts
    progress = Progress(name, log_dir, checkpoint_dir)
    harness = replace(harness, started=time.monotonic(), checkpoint=progress.checkpoint())
    if is_chief(harness.strategy):
        harness = replace(harness, report=progress.report)
    task, log = _task_and_log(config, name, dataset, dataset.catalogue.trained(), Part.TRAIN)
    # With leave_last, held-out events lie all over the log, so any earlier model may have learned from some.
    state, training = _fit(task, log, harness, () if config.split.leave_last else warm_from)
    training.seconds = time.monotonic() - harness.started + training.resumed_seconds
    logger.info("%s: trained in %.0f s; %s", name, training.seconds, training.stopped_because)
    chief = destination if is_chief(harness.strategy) else None
    return _finish(task, state, name, training, chief, config.split.leave_last)


def catch_up(config: Config, name: str, dataset: Dataset, evaluated: UPath, destination: UPath) -> ModelCard:
    """The evaluated model, after a short run on the held-out events and their new items."""
    task, log = _task_and_log(config, name, dataset, dataset.catalogue, Part.TEST)
    harness = harness_here()
    learner = learner_class(task.options)(task, read_state(evaluated / STATE), harness)
    learner.update(log, lambda chunk: chunk.part != Part.TRAIN)
    state = learner.whole_state()
    del learner
    return _finish(
        task, state, name, read_card(evaluated).training, destination if is_chief(harness.strategy) else None
    )


def refresh(config: Config, name: str, dataset: Dataset, served: UPath, destination: UPath) -> ModelCard:
    """The served model, unchanged, over today's items, features and stock."""
    card, state, catalogue = read_card(served), read_state(served / STATE), dataset.catalogue
    if (card.entities, card.context) != (catalogue.names, list(catalogue.context)):
        raise InputError(f"{name} was trained with other entities or context columns; train it again")
    task = Task(catalogue, config.recommend, _options_of(card), Usage.restore(state, catalogue))
    return _finish(task, state, name, card.training, destination)


def learner_class(options: ModelOptions) -> type[Learner]:
    return resolve_name(KINDS[options.kind].learner)


def _options_of(card: ModelCard) -> ModelOptions:
    return msgspec.convert(card.options, KINDS[card.kind].options)


def _task_and_log(config: Config, name: str, dataset: Dataset, catalogue: Catalogue, until: Part) -> tuple[Task, Log]:
    files, options = dataset.record_files, config.models[name]

    def read(rng: np.random.Generator | None) -> Iterator[Sequences]:
        return read_blocks(files if rng is None else rng.permutation(files).tolist())

    log = Log(read, catalogue, options.history, until)
    return Task(catalogue, config.recommend, options, Usage.measure(log, catalogue)), log


def _fit(task: Task, log: Log, harness: Harness, warm_from: Sequence[UPath]) -> tuple[State, Training]:
    if warm := _warm_learner(task, harness, warm_from):
        learner, since = warm
        training = learner.update(log, lambda chunk: chunk.time > since)
        training.warm_started = True
    else:
        learner = learner_class(task.options)(task, None, harness)
        training = learner.fit(log)
    return learner.whole_state(), training


def _warm_learner(task: Task, harness: Harness, models: Sequence[UPath]) -> tuple[Learner, int] | None:
    """A learner that starts from the first usable model, and the time up to which that model has learned."""
    if not (getattr(task.options, "warm_start", False) and models and task.catalogue.timed):
        return None
    wanted = msgspec.structs.asdict(task.options).keys() - set(_NOT_SHAPING)
    for model in models:
        card = read_card(model)
        earlier = _options_of(card)
        same = all(getattr(earlier, key, None) == getattr(task.options, key) for key in wanted)
        if same and card.learned_until is not None and card.learned_until <= task.usage.last_time:
            try:
                return learner_class(task.options)(task, read_state(model / STATE), harness), card.learned_until
            except InputError:
                break
    logger.info("starting cold: no served model has the same settings and columns and has seen no test event")
    return None


def _finish(
    task: Task, state: State, name: str, training: Training, destination: UPath | None, leave_last: bool = False
) -> ModelCard:
    """Builds the model anew from its state, so that the export is the same plain CPU graph whatever trained it."""
    release_memory()
    learner = learner_class(task.options)(task, state, Harness())
    state.clear()
    card = ModelCard(
        name=name,
        kind=task.options.kind,
        entities=task.catalogue.names,
        context=list(task.catalogue.context),
        filters=task.catalogue.target.columns("categorical"),
        options=msgspec.to_builtins(task.options),
        settings=learner.settings(),
        learned_until=task.usage.last_time if task.catalogue.timed else None,
        leave_last=leave_last,
        training=training,
    )
    if destination:
        write_model(learner, card, destination)
    return card
