"""What the neural kinds do alike: hold out validation cases, feed the loop, and hand weights on to a later model."""

import math
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from afra.models.features.keys import State, remap_rows
from afra.models.features.training_data import TrainingData
from afra.models.layers.basic import KeyedTable
from afra.models.layers.item_encoder import Batch
from afra.models.learner import IsNew, Learner
from afra.models.training.loop import Loop, Plan
from afra.models.training.train_step import Network
from afra.schemas.errors import InputError
from afra.schemas.model_card import Training
from afra.schemas.sequences import Part, Sequences

VALIDATION_CASES = 8_000
VALIDATION_SHARE = 0.06  # of users, at most
RESERVE = 0.03  # of the time cap, for what follows the last step
UPDATE_PASSES = 3
MIN_UPDATE_STEPS = 40
UPDATE_SHARE = 0.25  # of the time cap

Choose = Callable[[Sequences, np.random.Generator], np.ndarray]


class NeuralLearner(Learner):
    network: Network
    targets_per_step: int

    @abstractmethod
    def plan(self) -> Plan: ...

    @abstractmethod
    def batches(self, chunk: Sequences, wanted: np.ndarray, rng: np.random.Generator) -> Iterator[Batch]:
        """One shuffled pass over the wanted events."""

    @abstractmethod
    def validation_batches(self, chunk: Sequences, cases: np.ndarray) -> list[Batch]: ...

    def learnable(self, chunk: Sequences) -> np.ndarray:
        return chunk.target

    def build(self, make: Callable[[], Network], previous: State | None) -> None:
        tf.keras.utils.set_random_seed(self.task.options.seed)
        with self.runtime.strategy.scope():
            self.network = make()
        if previous:
            self._take_over(previous)

    def seconds(self) -> float:
        """The time for steps. A step count alone makes a run repeatable, so it lifts the default cap."""
        options = self.task.options
        default = math.inf if options.max_steps else max(1_200, self.task.stats.events.sum() * 600 / 1e6)
        return (1 - RESERVE) * (options.max_seconds or default)

    def calibrate(self, learned: Iterator[Sequences] | None, chunk: Sequences, cases: np.ndarray) -> None:
        """Chooses on the validation cases whatever gradients do not. `learned` is the log less any held-out users."""

    def fit(self, log: TrainingData) -> Training:
        first = next(log.chunks_with_validation())
        cases, held_users = self._hold_out(first)

        def others(chunk: Sequences) -> np.ndarray:
            return ~pc.is_in(chunk.users, held_users).to_numpy(zero_copy_only=False)[chunk.user]

        loop = Loop(self.network, self.plan(), self.runtime)
        batches = self._stream(log, lambda chunk, _: self.learnable(chunk) & others(chunk))
        record = loop.fit(batches, self.validation_batches(first, cases) if len(cases) else [], len(held_users) > 0)
        if len(cases):
            learned = (chunk.where(others(chunk)) for chunk in log.chunks())
            self.calibrate(learned if len(held_users) else None, first, cases)
        if len(held_users):
            loop.finish(self._stream(log, lambda chunk, _: self.learnable(chunk)))
        return record

    def _hold_out(self, chunk: Sequences) -> tuple[np.ndarray, pa.Array]:
        """Validation cases: those that the split marks, or else all targets of some users, who are returned too.

        Holding out users, not days, lets the model learn the latest days from the start.
        """
        stats, rng = self.task.stats, np.random.default_rng(0)
        held, candidates = np.zeros(len(chunk.lengths), bool), chunk.part == Part.VALIDATION
        if not candidates.any():
            users = min(VALIDATION_SHARE, VALIDATION_CASES / max(stats.targets.sum(), 1)) * stats.users
            held[rng.permutation(len(held))[: min(int(users), len(held) // 2)]] = True
            candidates = held[chunk.user]
            if 2 * (candidates & chunk.target).sum() > stats.targets.sum():  # a few users have nearly all targets
                held[:], candidates = False, np.zeros_like(candidates)
        cases = np.flatnonzero(candidates & self.learnable(chunk) & (stats.targets[chunk.item] > 0))
        return np.sort(rng.permutation(cases)[:VALIDATION_CASES]), chunk.users.take(np.flatnonzero(held))

    def update(self, log: TrainingData, is_new: IsNew) -> Training:
        """New targets, mixed with as many old ones so that the rest is not forgotten."""
        new = sum(int((self.learnable(chunk) & is_new(chunk)).sum()) for chunk in log.chunks())
        if not new:
            return Training(stopped_because="there was nothing new to learn")
        replay = new / max(self.task.stats.targets.sum() - new, 1)

        def mixed(chunk: Sequences, rng: np.random.Generator) -> np.ndarray:
            return self.learnable(chunk) & (is_new(chunk) | (rng.random(len(chunk.lengths)) < replay)[chunk.user])

        plan = self.plan()
        plan = replace(plan, max_seconds=UPDATE_SHARE * plan.max_seconds)
        steps = max(UPDATE_PASSES * 2 * new // self.targets_per_step, MIN_UPDATE_STEPS)
        record = Loop(self.network, plan, self.runtime).cool_down(
            self._stream(log, mixed), plan.learning_rate / 3, steps
        )
        record.stopped_because = "the new events were learned"
        return record

    def state(self) -> State:
        keys = self._keys()
        state = {f"weight/{index}": weight.numpy() for index, weight in enumerate(self.network.weights)}
        return state | {f"keys/{index}": table_keys for index, table_keys in keys.items()}

    def _keys(self) -> dict[int, np.ndarray]:
        tables = {id(layer.rows): layer.keys for layer in self.network.submodules if isinstance(layer, KeyedTable)}
        return {index: tables[id(weight)] for index, weight in enumerate(self.network.weights) if id(weight) in tables}

    def _take_over(self, previous: State) -> None:
        weights = [previous[name] for index in range(len(previous)) if (name := f"weight/{index}") in previous]
        for index, keys in self._keys().items():
            if f"keys/{index}" in previous:
                weights[index] = remap_rows(weights[index], previous[f"keys/{index}"], keys)
        if [weight.shape for weight in weights] != [tuple(weight.shape) for weight in self.network.weights]:
            raise InputError("the config's columns are not those that the model was trained with; train it again")
        self.network.set_weights(weights)

    def _stream(self, log: TrainingData, choose: Choose) -> Iterator[Batch]:
        """Endless passes, each batch made on a thread while the one before is in use."""
        resolver = getattr(self.runtime.strategy, "cluster_resolver", None)
        worker = f"{resolver.task_type}{resolver.task_id}".encode() if resolver else b""
        rng = np.random.default_rng([self.task.options.seed, *worker])

        def passes() -> Iterator[Batch]:
            while True:
                made = 0
                for chunk in log.chunks(rng):
                    for batch in self.batches(chunk, choose(chunk, rng), rng):
                        made += 1
                        yield batch
                if not made:
                    raise InputError("no target event is left to train on")

        source = passes()
        with ThreadPoolExecutor(1) as thread:
            coming = deque(thread.submit(next, source) for _ in range(self.runtime.shards))
            while True:
                coming.append(thread.submit(next, source))
                yield coming.popleft().result()
