"""AdamW (Loshchilov and Hutter 2019), which in a large table touches only the rows that the step used."""

import tensorflow as tf

BETA_1, BETA_2, EPSILON = 0.9, 0.98, 1e-8


class LazyAdamW:
    """Keras's own decays the moments of every row on every step, which for a large table is most of the step."""

    def __init__(self, weights: list[tf.Variable], decay: float) -> None:
        self._weights, self._decay = weights, decay
        self._moments = [(tf.Variable(tf.zeros(w.shape)), tf.Variable(tf.zeros(w.shape))) for w in weights]
        self.steps = tf.Variable(0.0)

    def apply(self, gradients: list[tf.Tensor | tf.IndexedSlices], rate: tf.Tensor) -> None:
        """Updates this replica's copy of the weights. The gradients are already summed over the replicas."""
        self.steps.assign_add(1.0)
        powers = BETA_1**self.steps, BETA_2**self.steps
        for weight, moments, gradient in zip(self._weights, self._moments, gradients, strict=True):
            if isinstance(gradient, tf.IndexedSlices):
                self._update_rows(weight, moments, gradient, rate, powers)
                continue
            if self._decay and weight.shape.rank == 2:  # biases do not decay
                weight.assign(weight * (1 - rate * self._decay))
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle,
                m=moments[0].handle,
                v=moments[1].handle,
                beta1_power=powers[0],
                beta2_power=powers[1],
                lr=rate,
                beta1=BETA_1,
                beta2=BETA_2,
                epsilon=EPSILON,
                grad=gradient,
            )

    def _update_rows(
        self,
        weight: tf.Variable,
        moments: tuple[tf.Variable, tf.Variable],
        gradient: tf.IndexedSlices,
        rate: tf.Tensor,
        powers: tuple[tf.Tensor, tf.Tensor],
    ) -> None:
        rows, places = tf.unique(gradient.indices)
        summed = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows))
        mean = BETA_1 * tf.gather(moments[0], rows) + (1 - BETA_1) * summed
        variance = BETA_2 * tf.gather(moments[1], rows) + (1 - BETA_2) * tf.square(summed)
        corrected_rate = rate * tf.sqrt(1 - powers[1]) / (1 - powers[0])
        change = corrected_rate * mean / (tf.sqrt(variance) + EPSILON)
        updated = tf.gather(weight, rows) * (1 - rate * self._decay) - change
        for table, values in ((moments[0], mean), (moments[1], variance), (weight, updated)):
            tf.raw_ops.ResourceScatterUpdate(resource=table.handle, indices=rows, updates=values)
