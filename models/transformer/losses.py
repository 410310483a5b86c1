"""The losses. Each gives one value per prediction."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from afra.models.transformer.blocks import HIDDEN
from afra.models.transformer.settings import Settings

_YARDSTICK = -16.0  # the score of a made-up item, too low to matter


class Offsets(NamedTuple):
    """What is added to the products of predictions and shared items."""

    bias: tf.Tensor  # [items], or [moments, items] where it depends on the time
    moment: tf.Tensor | None  # [predictions] rows of that
    skipped: tf.Tensor  # [any, 2] pairs of prediction and item to push out of reach


def shared_scores(queries: tf.Tensor, items: tf.Tensor, offsets: Offsets) -> tf.Tensor:
    """[predictions, items]"""
    (bias, moment, skipped), scores = offsets, tf.matmul(queries, items, transpose_b=True)
    scores = tf.nn.bias_add(scores, bias) if moment is None else scores + tf.gather(bias, moment)
    shape = tf.stack([tf.shape(queries)[0], tf.shape(items)[0]])
    hidden, shown = (tf.constant(value, scores.dtype) for value in (HIDDEN, 0))
    # Several times quicker than a scatter into the scores.
    return scores + tf.raw_ops.SparseToDense(
        sparse_indices=skipped, output_shape=shape, sparse_values=hidden, default_value=shown, validate_indices=False
    )


def log_partition(queries: tf.Tensor, items: tf.Tensor, offsets: Offsets, half: bool) -> tf.Tensor:
    """log sum exp of `shared_scores`, over the items.

    That matrix is most of a step's work, so beside the three products it gets one pass, a softmax. The sum is read
    off the share of an extra item whose score is known.
    """
    dtype = tf.bfloat16 if half else tf.float32
    margin = [[0, 0]] * (offsets.moment is not None) + [[0, 1]]
    offsets = offsets._replace(bias=tf.cast(tf.pad(offsets.bias, margin, constant_values=_YARDSTICK), dtype))

    @tf.custom_gradient
    def partition(queries: tf.Tensor, items: tf.Tensor) -> tuple[tf.Tensor, Callable[..., list[tf.Tensor]]]:
        columns = tf.cast(tf.pad(items, [[0, 1], [0, 0]]), dtype)
        shares = tf.nn.softmax(shared_scores(tf.cast(queries, dtype), columns, offsets))

        def gradients(upstream: tf.Tensor) -> list[tf.Tensor]:
            of_items = tf.matmul(shares, tf.cast(upstream[:, None] * queries, dtype), transpose_a=True)
            return [upstream[:, None] * tf.cast(shares @ columns, tf.float32), tf.cast(of_items, tf.float32)[:-1]]

        return _YARDSTICK - tf.math.log(tf.cast(tf.gather(shares, tf.shape(items)[0], axis=1), tf.float32)), gradients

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
