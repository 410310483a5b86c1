"""Losses in which each prediction has a list of negatives of its own.

They are the sampled softmax, binary cross-entropy as in SASRec (Kang and McAuley 2018), BPR (Rendle and others 2009)
and TOP1 (Hidasi and others 2016).
"""

import tensorflow as tf

from afra.models.layers.basic import MASK_VALUE
from afra.schemas.config.models import Loss


def listed_loss(scores: tf.Tensor, loss: Loss, hard_negatives: int | None = None) -> tf.Tensor:
    """[predictions] from [predictions, 1 + negatives] scores with the true item's first. MASK_VALUE marks no item.

    With `hard_negatives`, only so many negatives count: those that score highest.
    """
    positive, negatives = scores[:, :1], scores[:, 1:]
    if hard_negatives:
        negatives = tf.math.top_k(negatives, tf.minimum(hard_negatives, tf.shape(negatives)[1]), sorted=False).values
    if loss in ("softmax", "sampled_softmax"):
        return tf.reduce_logsumexp(tf.concat([positive, negatives], 1), 1) - positive[:, 0]
    counts = tf.cast(negatives > MASK_VALUE / 2, tf.float32)
    if loss == "bce":
        return tf.nn.softplus(-positive[:, 0]) + tf.reduce_sum(counts * tf.nn.softplus(negatives), 1)
    if loss == "bpr":
        pairs = tf.nn.softplus(negatives - positive)
    else:
        pairs = tf.sigmoid(negatives - positive) + tf.sigmoid(tf.square(negatives))
    return tf.math.divide_no_nan(tf.reduce_sum(counts * pairs, 1), tf.reduce_sum(counts, 1))
