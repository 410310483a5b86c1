"""One optimiser step and one validation pass, on whatever devices the runtime has."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from afra.models.layers.basic import Layer
from afra.models.layers.item_encoder import Batch
from afra.models.learner import Runtime
from afra.models.training.optimizer import LazyAdamW


class Network(Layer):
    def loss(self, batch: Batch) -> tf.Tensor:
        raise NotImplementedError

    def ranks(self, batch: Batch) -> tf.Tensor:
        """For each prediction, how many items score at least as high as the true one, itself included."""
        raise NotImplementedError


class TrainStep:
    def __init__(self, network: Network, weight_decay: float, runtime: Runtime) -> None:
        self._network, self._runtime, self._strategy = network, runtime, runtime.strategy
        self.replicas = self._strategy.num_replicas_in_sync
        with self._strategy.scope():
            self._optimizer = LazyAdamW(weight_decay)
            self._rate = self._optimizer.learning_rate
            # Made here, they spare the step a second trace.
            self._optimizer._create_all_weights(network.trainable_weights)
        self._step: Any = None
        self._ranks: Any = None

    def step(self, batches: Iterator[Batch], rate: float, seconds: float) -> tuple[float, float]:
        """The loss, and the workers' mean of `seconds`, on which they all decide alike."""
        fed = self._strategy.experimental_distribute_values_from_function(
            lambda _: tf.nest.map_structure(
                tf.constant, ([next(batches) for _ in range(self._runtime.shards)], np.float32(seconds))
            )
        )
        if self._step is None:
            plain = self.replicas == 1 and not self._runtime.compiled
            signature = [_loose_specs(fed), tf.TensorSpec([])] if plain else None
            self._step = tf.function(self._distributed_step, signature, autograph=False, reduce_retracing=True)
        loss, agreed = self._step(fed, tf.constant(rate, tf.float32)).numpy()
        return float(loss), float(agreed)

    def validate(self, batches: list[Batch]) -> float:
        if self._ranks is None:
            self._ranks = tf.function(self._network.ranks, [_loose_specs(batches[0])], autograph=False)
        score = tf.constant(whole_ndcg(np.concatenate([self._ranks(batch) for batch in batches])), tf.float32)
        # Workers must stop at the same step, even if their arithmetic differs in the last digit.
        each = self._strategy.experimental_distribute_values_from_function(lambda _: score)
        return float(self._strategy.reduce("MEAN", each, axis=None))

    def _distributed_step(self, fed: tuple[list[Batch], tf.Tensor], rate: tf.Tensor) -> tf.Tensor:
        self._rate.assign(rate)
        return self._strategy.reduce("MEAN", self._strategy.run(self._replica_step, fed), axis=None)

    def _replica_step(self, shards: list[Batch], seconds: tf.Tensor) -> tf.Tensor:
        gradients_of = self._gradients
        if self._runtime.compiled:
            gradients_of = tf.function(gradients_of, jit_compile=True, autograph=False)
        loss, gradients = gradients_of(shards)
        self._optimizer.apply_gradients(zip(gradients, self._network.trainable_weights, strict=True))
        return tf.stack([loss, seconds])

    def _gradients(self, shards: list[Batch]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        with tf.GradientTape() as tape:
            loss = tf.add_n([self._network.loss(batch) for batch in shards]) / len(shards)
        return loss, tape.gradient(loss, self._network.trainable_weights, unconnected_gradients="zero")


def whole_ndcg(ranks: np.ndarray) -> np.ndarray:
    """NDCG over the whole ranking, which is less noisy than at a cut-off, along the last axis."""
    return np.mean(1 / np.log2(1 + ranks), -1)


def _loose_specs(arrays: Any) -> Any:
    return tf.nest.map_structure(lambda array: tf.TensorSpec([None] * array.ndim, array.dtype), arrays)
