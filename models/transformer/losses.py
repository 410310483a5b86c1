"""The losses. Each gives one value per prediction."""

from collections.abc import Callable

import tensorflow as tf

from afra.models.neural.layers import product
from afra.models.transformer.blocks import HIDDEN
from afra.models.transformer.settings import Settings


def masked_products(
    queries: tf.Tensor, items: tf.Tensor, skipped: tuple[tf.Tensor, tf.Tensor], half: bool
) -> tf.Tensor:
    """[predictions, items], with `skipped` (flat places, and 1 for each that is real) pushed out of reach."""
    scores = product(queries, items, half, transpose_b=True)
    flat = tf.tensor_scatter_nd_add(tf.reshape(scores, [-1]), skipped[0][:, None], skipped[1] * HIDDEN)
    return tf.reshape(flat, tf.shape(scores))


def log_partition(
    queries: tf.Tensor, items: tf.Tensor, bias: tf.Tensor, skipped: tuple[tf.Tensor, tf.Tensor], half: bool = False
) -> tf.Tensor:
    """log sum exp(query . item + bias) over the items not skipped.

    This matrix is most of a step's work, so it gets one pass beside the three products: the bias and the
    normalisation move onto the thin sides. Queries are normalised, so scores stay far below exp's limit of 88.
    """
    weights = tf.exp(bias)[:, None]

    @tf.custom_gradient
    def partition(queries: tf.Tensor, items: tf.Tensor) -> tuple[tf.Tensor, Callable[..., list[tf.Tensor]]]:
        odds = tf.exp(masked_products(queries, items, skipped, half))
        total = tf.matmul(odds, weights) + 1e-20

        def gradients(upstream: tf.Tensor) -> list[tf.Tensor]:
            share = upstream[:, None] / total
            return [
                share * product(odds, weights * items, half),
                weights * product(odds, share * queries, half, transpose_a=True),
            ]

        return tf.math.log(total[:, 0]), gradients

    return partition(queries, items)


def listed_loss(scores: tf.Tensor, choices: tf.Tensor, chance: tf.Tensor, settings: Settings) -> tf.Tensor:
    """[predictions, 1 + negatives] each, the true item first. `chance` is how often such an item is drawn."""
    from tensorflow_recommenders.layers import loss as retrieval  # slow to import, and the default does not need it

    labels = tf.one_hot(tf.zeros_like(choices[:, 0]), tf.shape(choices)[1])
    if settings.loss == "sampled_softmax":
        scores = retrieval.SamplingProbablityCorrection()(scores, chance)
    scores += HIDDEN * (tf.cast(tf.equal(choices, choices[:, :1]), tf.float32) - labels)
    if settings.hard_negatives:
        scores, labels = retrieval.HardNegativeMining(settings.hard_negatives)(scores, labels)
    positive = tf.reduce_sum(scores * labels, 1, keepdims=True)
    if settings.loss == "sampled_softmax":
        return tf.reduce_logsumexp(scores, 1) - positive[:, 0]
    negative = tf.where(scores > HIDDEN / 2, 1 - labels, 0.0)
    if settings.loss == "bce":
        return tf.nn.softplus(-positive[:, 0]) + tf.reduce_sum(negative * tf.nn.softplus(scores), 1)
    if settings.loss == "bpr":
        pairs = tf.nn.softplus(scores - positive)
    else:
        pairs = tf.sigmoid(scores - positive) + tf.sigmoid(tf.square(scores))
    return tf.math.divide_no_nan(tf.reduce_sum(negative * pairs, 1), tf.reduce_sum(negative, 1))
