"""Fits the transformer kinds."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf

from afra.models.features.keys import State
from afra.models.features.training_data import TrainingData
from afra.models.layers.item_encoder import Batch
from afra.models.learner import IsNew, Runtime, Task
from afra.models.retrieval.neighbours import Neighbours
from afra.models.scorer import Scorer
from afra.models.training.loop import Plan
from afra.models.training.neural_learner import NeuralLearner
from afra.models.training.train_step import whole_ndcg
from afra.models.transformer.age_curve import fit_curve
from afra.models.transformer.batches import Batcher
from afra.models.transformer.network import TransformerNetwork
from afra.models.transformer.prior import Prior
from afra.models.transformer.scorer import TransformerScorer
from afra.models.transformer.settings import Settings, choose_settings
from afra.models.transformer.votes import NEIGHBOURS, WEIGHTS, count_successions, votes
from afra.schemas.model_card import Training
from afra.schemas.sequences import Sequences

MIN_STEPS = 1_200
CALIBRATION_CASES = 4_096


class TransformerLearner(NeuralLearner):
    network: TransformerNetwork

    def __init__(self, task: Task, previous: State | None, runtime: Runtime) -> None:
        super().__init__(task, previous, runtime)
        settings = (
            msgspec.json.decode(previous["settings"].item(), type=Settings) if previous else choose_settings(task)
        )
        self._settings, self.targets_per_step = settings, settings.targets_per_step
        self._successions = Neighbours(task.stats.keys, NEIGHBOURS, previous) if settings.succession_weight else None
        self._prior = Prior(settings, task, previous)
        self.build(lambda: TransformerNetwork(settings, task, previous, runtime), previous)

    def plan(self) -> Plan:
        settings, stats = self._settings, self.task.stats
        epoch = stats.targets.sum() / settings.targets_per_step
        planned = max(settings.epochs * epoch, MIN_STEPS)
        if settings.sequences_per_step:
            epoch = np.ceil(stats.sequences / settings.sequences_per_step)
            planned = settings.epochs * epoch
        steps, check_every = self.task.options.max_steps or planned, int(np.clip(epoch, 30, 300))
        adaptive = not settings.sequences_per_step
        return Plan(settings.learning_rate, settings.weight_decay, self.seconds(), steps, check_every, adaptive)

    def learnable(self, chunk: Sequences) -> np.ndarray:
        return chunk.target & self._batcher.allowed[chunk.item]

    def batches(self, chunk: Sequences, wanted: np.ndarray, rng: np.random.Generator) -> Iterator[Batch]:
        return self._batcher.training(chunk, wanted, rng)

    def validation_batches(self, chunk: Sequences, cases: np.ndarray) -> list[Batch]:
        return [batch for batch, _ in self._new_batcher().validation(chunk, cases)]

    def fit(self, log: TrainingData) -> Training:
        if self._settings.age_curve:
            self._prior.curve = fit_curve(next(log.chunks()), self.task)
        if self._settings.successions:
            self._successions = self._counted(log.chunks())
        return super().fit(log)

    def update(self, log: TrainingData, is_new: IsNew) -> Training:
        if self._successions:
            self._successions = self._counted(log.chunks())
        return super().update(log, is_new)

    def calibrate(self, learned: Iterator[Sequences] | None, chunk: Sequences, cases: np.ndarray) -> None:
        if not self._successions:
            return
        table, ranks = self._counted(learned) if learned else self._successions, []
        for batch, numbering in self._new_batcher().validation(chunk, cases[:: len(cases) // CALIBRATION_CASES + 1]):
            history = numbering.items[batch["events"]["item"][:, :-1]]
            numbers, values = (tensor.numpy() for tensor in votes(table.items, table.strengths, history))
            lift = np.zeros((len(history), len(numbering.items) + 1), np.float32)  # the last takes those not scored
            np.add.at(lift, (np.arange(len(history))[:, None], numbering.find(numbers)), values)
            ranks.append(
                self.network.lifted_ranks(tf.nest.map_structure(tf.constant, batch), tf.math.log1p(lift), WEIGHTS)
            )
        weight = WEIGHTS[np.argmax(whole_ndcg(np.concatenate(ranks, 1)))]
        self._settings = msgspec.structs.replace(self._settings, succession_weight=weight)

    def _counted(self, chunks: Iterator[Sequences]) -> Neighbours:
        table = Neighbours(self.task.stats.keys, NEIGHBOURS, None)
        count_successions(table, chunks, self.task.stats.events)
        return table

    def state(self) -> State:
        counts = self._successions.state() if self._successions and self._settings.succession_weight else {}
        chosen = {"settings": np.array(msgspec.json.encode(self._settings)), "curve": self._prior.curve}
        return super().state() | self.network.edges | counts | chosen

    def settings(self) -> dict[str, Any]:
        return msgspec.to_builtins(self._settings)

    def embeddings(self) -> np.ndarray:
        return self._embeddings

    def scorer(self) -> Scorer:
        return TransformerScorer(
            self.network, self._settings, self.task, self._embeddings, self._prior, self._successions
        )

    @cached_property
    def _embeddings(self) -> np.ndarray:
        return self.network.outputs.table(np.arange(1, len(self.task.catalogue.target) + 1))

    @cached_property
    def _batcher(self) -> Batcher:
        return self._new_batcher()

    def _new_batcher(self) -> Batcher:
        """Training's own is in use on another thread."""
        return Batcher(self._settings, self.task, self.network, self._prior, self.runtime)
