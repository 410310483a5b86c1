"""The training schedule: a steady rate with averaged weights until validation stops rising, then a cool-down.

It needs no step count in advance, so one schedule serves early stopping and a cap on time alike.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import numpy as np

from afra.models.features.keys import State
from afra.models.layers.item_encoder import Batch
from afra.models.learner import Runtime
from afra.models.training.train_step import Network, TrainStep
from afra.schemas.errors import AfraError
from afra.schemas.model_card import CurvePoint, Training

WARM_UP_STEPS = 30
COOL_DOWN = 0.4  # the last share of the budget, over which the rate falls to zero
FINISH = 0.12  # the last share of the budget, which learns from the validation users too
PATIENCE_CHECKS = 3
PATIENCE_STEPS = 300  # a model without a prior can lie flat for the first hundred steps, and then learn
PATIENCE_SHARE = 0.7  # of the steps so far, unless validation is clearly falling
MIN_GAIN, CLEAR_FALL = 1.001, 0.992
AVERAGE_SHARE = 0.15  # the running average spans this share of the steps so far


@dataclass(frozen=True)
class Plan:
    learning_rate: float
    weight_decay: float
    max_seconds: float
    max_steps: float
    check_every: int
    adaptive: bool = True  # otherwise the rate is constant, nothing is averaged and validation only draws the curve


class Loop:
    def __init__(self, network: Network, plan: Plan, runtime: Runtime) -> None:
        self._network, self._plan, self._runtime = network, plan, runtime
        self._train_step = TrainStep(network, plan.weight_decay, runtime)
        self._average, self._best = network.get_weights(), list[np.ndarray]()
        # Averaging copies every weight, so a large table is averaged less often.
        self._average_every = 4 + sum(weight.size for weight in self._average) // 500_000
        self._record, self._losses = Training(), list[float]()
        self._steps_here = 0  # since the optimiser's moments were new
        if runtime.checkpoint:
            self._resume(runtime.checkpoint)

    def fit(self, batches: Iterator[Batch], validation: list[Batch], to_finish: bool) -> Training:
        """Trains until validation stalls or the budget ends. `to_finish` leaves a part of the budget for `finish`."""
        record, plan = self._record, self._plan
        end = 1 - FINISH if to_finish else 1.0
        while self._progress() < end and not self._stalled():
            until = record.steps + max(plan.check_every, record.steps // 12)
            while record.steps < until and self._progress() < end:
                self._step(batches, self._scheduled_rate())
            self._check(validation if self._progress() < end or not self._rising() else [])
        if self._stalled() or not self._rising():
            self._average = [weight.copy() for weight in self._best]
        self._network.set_weights(self._average)
        capped = "the time was used up" if record.steps < end * plan.max_steps else "the planned steps were done"
        record.stopped_because = "validation stopped improving" if self._stalled() else capped
        return record

    def finish(self, everything: Iterator[Batch]) -> None:
        """Learns from the validation users too, now that they have served."""
        if self._stalled():
            self.cool_down(everything, 0.3 * self._plan.learning_rate, int(FINISH * self._best_point().step))
            return
        while self._progress() < 1:
            self._step(everything, self._scheduled_rate())
        self._settle()

    def cool_down(self, batches: Iterator[Batch], rate: float, steps: int) -> Training:
        """A short run whose rate falls to zero."""
        record, first, first_progress = self._record, self._record.steps, self._progress()

        def left() -> float:
            budget = (1 - self._progress()) / max(1 - first_progress, 1e-9)
            return min(1 - (record.steps - first) / max(steps, 1), budget)

        while left() > 0:
            self._step(batches, rate * left())
        self._settle()
        return record

    def _step(self, batches: Iterator[Batch], rate: float) -> None:
        record = self._record
        seconds = time.monotonic() - self._runtime.started + record.resumed_seconds
        self._steps_here += 1
        loss, record.seconds = self._train_step.step(batches, rate * min(self._steps_here / WARM_UP_STEPS, 1), seconds)
        if not math.isfinite(loss):
            raise AfraError(f"the loss diverged at step {record.steps}; set a lower `learning_rate` for this model")
        record.steps += 1
        self._losses.append(loss)
        if record.steps % self._average_every == 0:
            self._update_average()

    def _settle(self) -> None:
        self._update_average()
        self._network.set_weights(self._average)

    def _update_average(self) -> None:
        span = AVERAGE_SHARE * self._record.steps if self._plan.adaptive else 0
        share = self._average_every / max(span, self._average_every)
        for average, weight in zip(self._average, self._network.weights, strict=True):
            average += share * (weight.numpy() - average)

    def _check(self, validation: list[Batch]) -> None:
        record, score = self._record, None
        self._update_average()
        if validation:
            current = self._network.get_weights()
            self._network.set_weights(self._average)
            score = self._train_step.validate(validation)
            self._network.set_weights(current)
        record.curve.append(CurvePoint(record.steps, record.seconds, float(np.mean(self._losses or [0])), score))
        self._losses.clear()
        if score is not None and self._best_point() is record.curve[-1]:
            self._best = [weight.copy() for weight in self._average]
        # Near the end a checkpoint saves little, and a slow disk would take the run past its cap.
        self._runtime.report(record.curve[-1], self._checkpoint if self._progress() < 1 - FINISH else None)

    def _progress(self) -> float:
        # Start-up may use up a very small cap, and a few steps are still better than none.
        clock = self._record.seconds / self._plan.max_seconds if self._record.steps >= WARM_UP_STEPS else 0
        return max(clock, self._record.steps / self._plan.max_steps)

    def _scheduled_rate(self) -> float:
        return self._plan.learning_rate * (min((1 - self._progress()) / COOL_DOWN, 1) if self._plan.adaptive else 1)

    def _validated(self) -> list[CurvePoint]:
        return [point for point in self._record.curve if point.validation is not None]

    def _best_point(self) -> CurvePoint:
        return max(self._validated(), key=lambda point: point.validation or 0)

    def _near_best(self) -> list[CurvePoint]:
        points = self._validated() if self._plan.adaptive else []
        return [point for point in points if (point.validation or 0) * MIN_GAIN >= (self._best_point().validation or 0)]

    def _rising(self) -> bool:
        near = self._near_best()
        return not near or near[-1] is self._validated()[-1]

    def _stalled(self) -> bool:
        if self._record.steps < PATIENCE_STEPS or not (near := self._near_best()):
            return False
        later = [point for point in self._validated() if point.step > near[0].step]
        if len(later) < PATIENCE_CHECKS:
            return False
        falling = all((point.validation or 0) < CLEAR_FALL * (near[0].validation or 0) for point in later[-2:])
        return falling or later[-1].step >= (1 + PATIENCE_SHARE) * near[0].step

    def _checkpoint(self) -> State:
        lists = {"current": self._network.get_weights(), "average": self._average, "best": self._best}
        weights = {f"{name}/{index}": array for name, arrays in lists.items() for index, array in enumerate(arrays)}
        return {**weights, "record": np.frombuffer(msgspec.json.encode(self._record), np.uint8)}

    def _resume(self, checkpoint: State) -> None:
        def arrays(name: str) -> list[np.ndarray]:
            return [checkpoint[key] for index in range(len(self._average)) if (key := f"{name}/{index}") in checkpoint]

        self._network.set_weights(arrays("current"))
        self._average, self._best = arrays("average"), arrays("best")
        self._record = msgspec.json.decode(checkpoint["record"].tobytes(), type=Training)
        self._record.resumed_seconds = self._record.seconds
