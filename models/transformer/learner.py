"""Fits the transformer kinds."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from afra.models.keys import State
from afra.models.learner import Harness, Task
from afra.models.neural.item_encoder import Batch
from afra.models.neural.learner import NeuralLearner
from afra.models.neural.loop import Plan
from afra.models.scorer import Scorer
from afra.models.transformer.batches import Batcher
from afra.models.transformer.blocks import HIDDEN
from afra.models.transformer.network import TransformerNetwork
from afra.models.transformer.scorer import TransformerScorer
from afra.models.transformer.settings import Settings, choose_settings
from afra.schemas.sequences import Sequences

UNTRAINED = -10.0


class TransformerLearner(NeuralLearner):
    network: TransformerNetwork

    def __init__(self, task: Task, previous: State | None, harness: Harness) -> None:
        super().__init__(task, previous, harness)
        settings = (
            msgspec.json.decode(previous["settings"].item(), type=Settings) if previous else choose_settings(task)
        )
        self._settings, self.targets_per_step = settings, settings.targets_per_step
        self.build(lambda: TransformerNetwork(settings, task, previous, harness), previous)

    def plan(self) -> Plan:
        settings, usage = self._settings, self.task.usage
        seconds, steps = self.limits()
        epoch = usage.targets.sum() / settings.targets_per_step
        if settings.sequences_per_step and settings.epochs:
            epoch = usage.users / settings.sequences_per_step
            steps = self.task.options.max_steps or settings.epochs * np.ceil(epoch)
        check_every = int(np.clip(epoch, 30, 300))
        return Plan(settings.learning_rate, settings.weight_decay, seconds, steps, check_every, not settings.epochs)

    def learnable(self, chunk: Sequences) -> np.ndarray:
        return chunk.target & self._batcher.allowed[chunk.item]

    def batches(self, chunk: Sequences, wanted: np.ndarray, rng: np.random.Generator) -> Iterator[Batch]:
        return self._batcher.training(chunk, wanted, rng)

    def validation_batches(self, chunk: Sequences, cases: np.ndarray) -> list[Batch]:
        return self._batcher.validation(chunk, cases)

    def state(self) -> State:
        return super().state() | self.network.edges | {"settings": np.array(msgspec.json.encode(self._settings))}

    def settings(self) -> dict[str, Any]:
        return msgspec.to_builtins(self._settings)

    def embeddings(self) -> np.ndarray:
        return self.task.of_targets(self._embeddings)

    def scorer(self) -> Scorer:
        prior = self.task.of_targets(self._prior)
        return TransformerScorer(self.network, self._settings.length, self._embeddings, prior)

    @cached_property
    def _embeddings(self) -> np.ndarray:
        return self.network.outputs.table(np.arange(self.task.catalogue.size))

    @cached_property
    def _batcher(self) -> Batcher:
        return Batcher(self._settings, self.task, self.network, self._prior, self.harness.compiled)

    @cached_property
    def _prior(self) -> np.ndarray:
        """Each item number's score before anything is known of the user."""
        prior = np.full(self.task.catalogue.size, HIDDEN, np.float32)
        x = self._settings.x
        # Without a prior, an embedding that was never trained would outscore most that were.
        untrained = np.where(self.task.of_targets(self.task.usage.targets) > 0, 0, UNTRAINED)
        counts = x.get("prior_power", 1.0) * np.log(
            self.task.of_targets(self.task.usage.targets) + x.get("prior_add", 2.0)
        )
        self.task.of_targets(prior)[:] = counts - counts.mean() if self._settings.prior else untrained
        return prior
