"""What a kind of model implements. To add one, subclass `Learner` and name it in `schemas.kinds.KINDS`."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from afra.models.features.interaction_stats import InteractionStats
from afra.models.features.keys import State
from afra.models.features.training_data import TrainingData
from afra.models.scorer import Scorer
from afra.schemas.catalogue import Catalogue
from afra.schemas.config.recommend import Recommend
from afra.schemas.model_card import CurvePoint, Training
from afra.schemas.sequences import Sequences

IsNew = Callable[[Sequences], np.ndarray]  # marks the events that a model has not learned from yet


@dataclass(frozen=True)
class Task:
    catalogue: Catalogue
    recommend: Recommend
    options: Any  # the kind's options
    stats: InteractionStats

    def of_targets(self, per_item: np.ndarray) -> np.ndarray:
        """The recommendable items' rows of an array that has one per item number."""
        return per_item[1 : len(self.catalogue.target) + 1]


@dataclass(frozen=True)
class Runtime:
    """The hardware, the clock and the outside world, as a learner sees them."""

    strategy: tf.distribute.Strategy = field(default_factory=tf.distribute.get_strategy)
    shards: int = 1  # how many parts of a step's batch one device works on side by side
    compiled: bool = False  # fixed shapes, under XLA, as on an accelerator
    half_scores: bool = False  # bfloat16 for the scores of all items, by far the largest matrix
    half_layers: bool = False  # and for the layers' products, however narrow
    started: float = field(default_factory=time.monotonic)
    checkpoint: State | None = None
    report: Callable[[CurvePoint, Callable[[], State]], None] = lambda point, checkpoint: None


class Learner(ABC):
    def __init__(self, task: Task, previous: State | None, runtime: Runtime) -> None:
        """`previous` is the state of an earlier model of this kind, whose catalogue may have differed."""
        self.task, self.runtime = task, runtime

    @abstractmethod
    def fit(self, log: TrainingData) -> Training: ...

    def update(self, log: TrainingData, is_new: IsNew) -> Training:
        """Brings the previous model up to date, briefly."""
        return self.fit(log)

    @abstractmethod
    def state(self) -> State: ...

    @abstractmethod
    def scorer(self) -> Scorer: ...

    def whole_state(self) -> State:
        """With the log's counts: what is stored, and what a later model gets as `previous`."""
        return self.state() | self.task.stats.state()

    def settings(self) -> dict[str, Any]:
        """What it chose from the data, for the model card."""
        return {}

    def embeddings(self) -> np.ndarray | None:
        """The recommendable items' learned vectors, if it has any worth looking at."""
        return None
