"""Trains a model or catches it up, and writes its state and card, from which the export makes a SavedModel."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import msgspec
import numpy as np
from upath import UPath

from afra.data.sequences.records import read_blocks
from afra.models.features.interaction_stats import InteractionStats
from afra.models.features.item_features import feature_columns, with_features
from afra.models.features.keys import State
from afra.models.features.training_data import TrainingData
from afra.models.learner import Learner, Runtime, Task
from afra.models.training import format_1
from afra.models.training.hardware import detect_runtime, is_chief
from afra.models.training.progress import Progress
from afra.models.training.state_files import STATE, read_state, write_state
from afra.schemas.catalogue import Catalogue
from afra.schemas.config.models import ModelOptions
from afra.schemas.config.root import Config
from afra.schemas.dataset import Dataset
from afra.schemas.errors import InputError
from afra.schemas.kinds import KINDS
from afra.schemas.model_card import ModelCard, Training, read_card, write_card
from afra.schemas.sequences import Part, Sequences

# Options that may change under a warm start.
_NOT_SHAPING = ("max_seconds", "max_steps", "seed", "warm_start", "half_life_days")
TRAINED_FOR = "trained_for"  # in the card's settings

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
    options, runtime = config.models[name], detect_runtime()
    learner_class(options)  # imported before the clock starts
    progress = Progress(name, log_dir, checkpoint_dir)
    runtime = replace(runtime, started=time.monotonic(), checkpoint=progress.checkpoint())
    if is_chief(runtime.strategy):
        runtime = replace(runtime, report=progress.report)
    task, log = read_task(config, name, dataset, dataset.catalogue.trained(), Part.TRAIN)
    # With leave_last, held-out events lie all over the log, so any earlier model may have learned from some.
    learner, training = _fit(task, log, runtime, () if config.split.leave_last else warm_from)
    training.seconds = time.monotonic() - runtime.started + training.resumed_seconds
    logger.info("%s: trained in %.0f s; %s", name, training.seconds, training.stopped_because)
    chief = destination if is_chief(runtime.strategy) else None
    return _finish(learner, name, training, chief, config.split.leave_last)


def catch_up(config: Config, name: str, dataset: Dataset, evaluated: UPath, destination: UPath) -> ModelCard:
    """The evaluated model, after a short run on the held-out events and their new items."""
    task, log = read_task(config, name, dataset, dataset.catalogue, Part.TEST)
    runtime = detect_runtime()
    learner = learner_class(task.options)(task, _stored_state(evaluated, task.catalogue), runtime)
    learner.update(log, lambda chunk: chunk.part != Part.TRAIN)
    return _finish(learner, name, read_card(evaluated).training, destination if is_chief(runtime.strategy) else None)


def restore(config: Config, catalogue: Catalogue, model: UPath) -> Learner:
    """The model in a folder, unchanged, over this catalogue's items, features and stock, and on the CPU."""
    card = read_card(model)
    if (card.entities, card.context) != (catalogue.names, list(catalogue.context)):
        raise InputError(f"{card.name} was trained with other entities or context columns; train it again")
    if (columns := card.settings.get(TRAINED_FOR, {}).get("columns")) is not None:
        if missing := sorted(set(columns) - set(feature_columns(catalogue))):
            raise InputError(f"{card.name} was trained with the column `{missing[0]}`, which is gone; train it again")
        catalogue = with_features(catalogue, columns)
    state = _stored_state(model, catalogue)
    task = Task(catalogue, config.recommend, _options_of(card), InteractionStats.restore(state, catalogue))
    return learner_class(task.options)(task, state, Runtime())


def trained_for(task: Task) -> dict[str, Any]:
    """What a model's weights depend on beside its options. A warm start needs all of it unchanged."""
    catalogue, recommend = task.catalogue, task.recommend
    return {
        "entities": catalogue.names,
        "context": list(catalogue.context),
        "columns": sorted(feature_columns(catalogue)),
        "vectors": [entity.name for entity in catalogue.entities if entity.has("vector")],
        "members": [entity.member_entity for entity in catalogue.entities],
        "baskets": catalogue.baskets,
        "seen": recommend.seen,
        "actions": sorted(recommend.actions or ()),
        "negative_actions": sorted(recommend.negative_actions or ()),
        "category": recommend.category,
    }


def _stored_state(model: UPath, catalogue: Catalogue) -> State:
    state = read_state(model / STATE)
    return format_1.migrate(state, model, catalogue) if read_card(model).format_version == 1 else state


def learner_class(options: ModelOptions) -> type[Learner]:
    return resolve_name(KINDS[options.kind].learner)


def _options_of(card: ModelCard) -> ModelOptions:
    return msgspec.convert(card.options, KINDS[card.kind].options)


def read_task(
    config: Config, name: str, dataset: Dataset, catalogue: Catalogue, until: Part
) -> tuple[Task, TrainingData]:
    files, options = dataset.record_files, config.models[name]

    def read(rng: np.random.Generator | None) -> Iterator[Sequences]:
        return read_blocks(files if rng is None else rng.permutation(files).tolist())

    log = TrainingData(read, catalogue, options.history, until)
    return Task(catalogue, config.recommend, options, InteractionStats.measure(log, catalogue)), log


def _fit(task: Task, log: TrainingData, runtime: Runtime, warm_from: Sequence[UPath]) -> tuple[Learner, Training]:
    if warm := _warm_learner(task, runtime, warm_from):
        learner, since = warm
        training = learner.update(log, lambda chunk: chunk.time > since)
        training.warm_started = True
    else:
        learner = learner_class(task.options)(task, None, runtime)
        training = learner.fit(log)
    return learner, training


def _warm_learner(task: Task, runtime: Runtime, models: Sequence[UPath]) -> tuple[Learner, int] | None:
    """A learner that starts from the first usable model, and the time up to which that model has learned."""
    if not (getattr(task.options, "warm_start", False) and models and task.catalogue.timed):
        return None
    wanted, today = msgspec.structs.asdict(task.options).keys() - set(_NOT_SHAPING), trained_for(task)
    for model in models:
        card = read_card(model)
        earlier, earlier_task = _options_of(card), card.settings.get(TRAINED_FOR) or format_1.trained_for(card)
        same = all(getattr(earlier, key, None) == getattr(task.options, key) for key in wanted)
        same = same and all(today[key] == value for key, value in earlier_task.items())
        if same and card.learned_until is not None and card.learned_until <= task.stats.last_time:
            try:
                state = _stored_state(model, task.catalogue)
                return learner_class(task.options)(task, state, runtime), card.learned_until
            except InputError:
                break
    logger.info("starting cold: no served model has the same settings and columns and has seen no test event")
    return None


def _finish(
    learner: Learner, name: str, training: Training, destination: UPath | None, leave_last: bool = False
) -> ModelCard:
    task = learner.task
    card = ModelCard(
        name=name,
        kind=task.options.kind,
        entities=task.catalogue.names,
        context=list(task.catalogue.context),
        filters=task.catalogue.target.columns("categorical"),
        options=msgspec.to_builtins(task.options),
        settings=learner.settings() | {TRAINED_FOR: trained_for(task)},
        learned_until=task.stats.last_time if task.catalogue.timed else None,
        leave_last=leave_last,
        training=training,
    )
    if destination:
        write_state(destination / STATE, learner.whole_state())
        write_card(destination, card)
    return card
