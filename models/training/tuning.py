"""Searches a neural model's settings with Optuna's TPE sampler (Bergstra and others 2011), on validation data alone."""

import logging
import time
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from afra.models.training.hardware import detect_runtime
from afra.models.training.loop import DivergedError
from afra.models.training.neural_learner import NeuralLearner
from afra.models.training.trainer import learner_class, read_task
from afra.schemas.config.root import Config
from afra.schemas.dataset import Dataset
from afra.schemas.errors import InputError
from afra.schemas.sequences import Part

# A kind is searched over those of these that it has.
SPACE: dict[str, BaseDistribution] = {
    "learning_rate": FloatDistribution(5e-4, 2e-2, log=True),
    "dropout": FloatDistribution(0.0, 0.6, step=0.05),
    "weight_decay": FloatDistribution(0.01, 1.0, log=True),
    "width": CategoricalDistribution([32, 64, 128, 256]),
    "layers": IntDistribution(1, 3),
}
PLANNED_TRIALS = 10
RANDOM_TRIALS = 4

logger = logging.getLogger(__name__)


class Trial(NamedTuple):
    options: dict[str, Any]  # those of SPACE that it set
    validation_ndcg: float


def tune(config: Config, name: str, dataset: Dataset, seconds: float) -> list[Trial]:
    """The first trial is the config as it stands, and the second the kind's defaults. Each gets a tenth of the time."""
    deadline, runtime = time.monotonic() + seconds, detect_runtime()
    if not issubclass(learner_class(config.models[name]), NeuralLearner):
        raise InputError(f"`{name}` only counts, so it has nothing to tune: name a transformer or `ltr` with --model")
    task, data = read_task(config, name, dataset, dataset.catalogue.trained(), Part.TRAIN)
    trial_seconds = min(task.options.max_seconds or seconds, seconds / PLANNED_TRIALS)
    space = {key: values for key, values in SPACE.items() if hasattr(task.options, key)}
    trials: list[Trial] = []

    def attempt(options: dict[str, Any]) -> float:
        changes = dict.fromkeys(space) | options | {"max_seconds": trial_seconds}
        changed = replace(task, options=msgspec.structs.replace(task.options, **changes))
        learner = learner_class(task.options)(changed, None, replace(runtime, started=time.monotonic()))
        assert isinstance(learner, NeuralLearner)
        try:
            score = learner.validation_score(data)
        except DivergedError:
            score = 0.0
        # What the rules chose is kept too, since they would choose otherwise with more time.
        chosen = {key: value for key, value in learner.settings().items() if key in space}
        trials.append(Trial(chosen | options, score))
        logger.info("Trial %d: validation NDCG %.4f with %s", len(trials), score, trials[-1].options or "the defaults")
        return score

    given = {key: value for key in space if (value := getattr(task.options, key)) is not None}
    for options in [given, {}] if given else [{}]:
        attempt(options)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=task.options.seed)
    study, longest = optuna.create_study(direction="maximize", sampler=sampler), trial_seconds
    while (started := time.monotonic()) + longest < deadline:
        trial = study.ask(space)
        study.tell(trial, attempt({key: _rounded(value) for key, value in trial.params.items()}))
        longest = max(longest, time.monotonic() - started)
    return trials


def _rounded(value: Any) -> Any:
    return float(f"{value:.2g}") if isinstance(value, float) else value
