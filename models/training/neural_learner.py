"""What the neural kinds do alike: hold out validation cases, feed the loop, and hand weights on to a later model."""

import math
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import tensorflow as tf

from afra.models.features.keys import State
from afra.models.features.training_data import TrainingData, of_users
from afra.models.layers.weights import load_weights, named_weights, weights_state
from afra.models.learner import IsNew, Learner, Task
from afra.models.training.format_1 import name_weights
from afra.models.training.loop import FINISH, Loop, Schedule
from afra.models.training.train_step import COMPILED_STEPS_PER_CALL, Batch, Network, Streams
from afra.models.training.validation import VALIDATION_CASES, Validation, hold_out
from afra.schemas.errors import InputError
from afra.schemas.model_card import Training
from afra.schemas.sequences import Sequences

WEIGHTS = "network/"  # the prefix of the network's weights in the state
RESERVE = 0.03  # of the time cap, for what follows the last step
UPDATE_PASSES = 3
MIN_UPDATE_STEPS = 40
UPDATE_SHARE = 0.25  # of the time cap

Choose = Callable[[Sequences, np.random.Generator], np.ndarray]  # marks the events of one pass


class NeuralLearner(Learner):
    network: Network
    targets_per_step: int

    @abstractmethod
    def schedule(self) -> Schedule: ...

    @abstractmethod
    def count(self, data: TrainingData, task: Task) -> None:
        """Takes from this data, whose statistics `task` holds, whatever the model counts and does not learn."""

    @abstractmethod
    def batches(self, chunk: Sequences, chosen: np.ndarray, rng: np.random.Generator) -> Iterator[Batch]:
        """One shuffled pass over the labels among the chosen events. Several threads may call it at once."""

    @abstractmethod
    def validation_batches(self, chunk: Sequences, cases: np.ndarray) -> list[Batch]: ...

    def held_out_targets(self) -> int:
        return VALIDATION_CASES

    def calibrate(self, validation: Validation) -> None:
        """Fits on the validation cases whatever follows the network."""

    def build(self, make: Callable[[], Network], previous: State | None) -> None:
        tf.keras.utils.set_random_seed(self.task.options.seed)
        with self.runtime.strategy.scope():
            self.network = make()
        if previous:
            load_weights(self.network, name_weights(previous, named_weights(self.network), WEIGHTS), WEIGHTS)

    def seconds(self) -> float:
        """The time to fit in. A step count alone makes a run repeatable, so it lifts the default cap."""
        options = self.task.options
        default = math.inf if options.max_steps else max(1_200, self.task.stats.events.sum() * 600 / 1e6)
        return (1 - RESERVE) * (options.max_seconds or default)

    def fit(self, log: TrainingData) -> Training:
        validation = hold_out(log, self.task, self.held_out_targets())
        self.count(validation.rest, validation.task)
        loop, has_users = Loop(self.network, self.schedule(), self.runtime), len(validation.users) > 0
        batches = self.validation_batches(validation.chunk, validation.cases)
        record = loop.fit(self.streams(validation.rest, every_event), batches, to_finish=has_users)
        with loop.paused():
            self.calibrate(validation)
            if has_users:
                self.count(log, self.task)
        if has_users:
            # They have missed every pass so far, so they get more than their share of the last steps.
            loop.finish(self.streams(log, _mixed(lambda chunk: of_users(chunk, validation.users), 2 * FINISH)))
        return record

    def validation_score(self, log: TrainingData) -> float:
        """Fits the network alone, and gives its NDCG on validation cases that are the same whatever the settings."""
        validation = hold_out(log, self.task, VALIDATION_CASES)
        if not len(validation.cases):
            raise InputError("the log is too small to hold any validation cases out")
        self.count(validation.rest, validation.task)
        loop = Loop(self.network, self.schedule(), self.runtime)
        batches = self.validation_batches(validation.chunk, validation.cases)
        loop.fit(self.streams(validation.rest, every_event), batches, to_finish=False)
        return loop.validate(batches)

    def update(self, log: TrainingData, is_new: IsNew) -> Training:
        """New targets, mixed with as many old ones so that the rest is not forgotten: experience replay."""
        self.count(log, self.task)
        new = sum(int((chunk.target & is_new(chunk)).sum()) for chunk in log.chunks())
        if not new:
            return Training(stopped_because="there was nothing new to learn")
        replayed = new / max(self.task.stats.targets.sum() - new, 1)
        schedule = replace(self.schedule(), max_seconds=UPDATE_SHARE * self.seconds())
        steps = max(UPDATE_PASSES * 2 * new // self.targets_per_step, MIN_UPDATE_STEPS)
        loop = Loop(self.network, schedule, self.runtime)
        record = loop.cool_down(self.streams(log, _mixed(is_new, replayed)), schedule.learning_rate / 3, steps)
        record.stopped_because = "the new events were learned"
        return record

    def state(self) -> State:
        return weights_state(self.network, WEIGHTS)

    def streams(self, data: TrainingData, choose: Choose) -> Streams:
        """Endless passes in a different order for each replica, each made on a thread of its own."""
        strategy = self.runtime.strategy
        resolver = getattr(strategy, "cluster_resolver", None)
        worker = f"{resolver.task_type}{resolver.task_id}".encode() if resolver else b""
        replicas = len(strategy.extended.worker_devices) if strategy.num_replicas_in_sync > 1 else 1
        ahead = 2 * COMPILED_STEPS_PER_CALL if self.runtime.compiled else self.runtime.shards
        generators = (np.random.default_rng([self.task.options.seed, replica, *worker]) for replica in range(replicas))
        return [_prefetched(self.passes(data, choose, rng), ahead) for rng in generators]

    def passes(self, data: TrainingData, choose: Choose, rng: np.random.Generator) -> Iterator[Batch]:
        """Batches as tensors, for ever."""
        while True:
            made = 0
            for chunk in data.chunks(rng):
                for batch in self.batches(chunk, choose(chunk, rng), rng):
                    made += 1
                    with tf.device("CPU"):
                        tensors = tf.nest.map_structure(tf.constant, batch)
                    yield tensors
            if not made:
                raise InputError("no target event is left to train on")


def every_event(chunk: Sequences, rng: np.random.Generator) -> np.ndarray:
    return np.ones(len(chunk), bool)


def _mixed(always: IsNew, share_of_users: float) -> Choose:
    """Chooses the events that `always` marks, and on each pass all those of a new sample of users."""
    return lambda chunk, rng: always(chunk) | (rng.random(len(chunk.lengths)) < share_of_users)[chunk.user]


def _prefetched(batches: Iterator[Batch], ahead: int) -> Iterator[Batch]:
    with ThreadPoolExecutor(1) as thread:
        coming = deque(thread.submit(next, batches) for _ in range(ahead))
        while True:
            coming.append(thread.submit(next, batches))
            yield coming.popleft().result()
