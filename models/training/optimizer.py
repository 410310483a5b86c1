"""Adam with decoupled weight decay, which in a large table touches only the rows that the step used."""

from typing import Any

import tensorflow as tf


class LazyAdamW(tf.keras.optimizers.legacy.Adam):
    def __init__(self, decay: float) -> None:
        super().__init__(learning_rate=0.0, beta_2=0.98, epsilon=1e-8)
        self._weight_decay = decay

    def _shrink(self, var: tf.Variable, apply_state: dict[Any, Any]) -> tf.Tensor:
        return apply_state[var.device, var.dtype.base_dtype]["lr_t"] * self._weight_decay

    def _resource_apply_dense(self, grad: tf.Tensor, var: tf.Variable, apply_state: dict[Any, Any]) -> tf.Operation:
        if self._weight_decay and var.shape.rank == 2:  # biases do not decay
            var.assign(var * (1 - self._shrink(var, apply_state)))
        return super()._resource_apply_dense(grad, var, apply_state)

    def _resource_apply_sparse(
        self, grad: tf.Tensor, var: tf.Variable, indices: tf.Tensor, apply_state: dict[Any, Any]
    ) -> tf.Operation:
        known = apply_state[var.device, var.dtype.base_dtype]
        moments = []
        for name, beta, value in (("m", known["beta_1_t"], grad), ("v", known["beta_2_t"], tf.square(grad))):
            slot = self.get_slot(var, name)
            moments.append(beta * tf.gather(slot, indices) + (1 - beta) * value)
            slot.scatter_update(tf.IndexedSlices(moments[-1], indices))
        change = known["lr"] * moments[0] / (tf.sqrt(moments[1]) + known["epsilon"])
        change += self._shrink(var, apply_state) * tf.gather(var, indices)
        return tf.group(var.scatter_sub(tf.IndexedSlices(change, indices)))
