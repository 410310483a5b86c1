"""Counts of which item follows which, added to the transformer's scores in a thin log.

With a handful of events per item, embeddings blur the one pair that two customers both browsed. A count keeps it.
"""

from collections.abc import Iterable

import numpy as np
import scipy.sparse as sparse
import tensorflow as tf

from afra.models.retrieval.neighbours import Neighbours
from afra.schemas.sequences import Sequences

NEIGHBOURS = 48
WEIGHTS = (0.0, 0.3, 0.6, 1.0, 1.5, 2.2)  # of log(1 + votes) in a score; validation picks one
SPAN, SPAN_DECAY, BACKWARDS = 5, 0.5, 0.5  # how far apart two events count, and how much a reversed pair does
RECENT, RECENT_DECAY = 8, 0.7  # the history's events that vote
SMOOTHING, GAIN = 3.0, 30.0


def count_successions(table: Neighbours, chunks: Iterable[Sequences], events: np.ndarray) -> None:
    """`events` is each item's number of events, by whose roots the counts are divided."""
    total = sparse.csr_matrix((len(events), len(events)), dtype=np.float32)
    for chunk in chunks:
        for distance in range(1, SPAN + 1):
            later = np.flatnonzero(chunk.position >= distance)
            for source, end, weight in ((later - distance, later, 1.0), (later, later - distance, BACKWARDS)):
                pairs = chunk.item[source[chunk.target[end]]], chunk.item[end[chunk.target[end]]]
                weights = np.full(len(pairs[0]), weight * SPAN_DECAY ** (distance - 1), np.float32)
                total += sparse.csr_matrix((weights, pairs), total.shape)
    scale = sparse.diags((events + SMOOTHING) ** -0.5 * (np.arange(len(events)) > 0))
    table.replace(0, GAIN * scale @ total @ scale)


def votes(items: tf.Tensor, strengths: tf.Tensor, history: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Item numbers and their votes, [batch, any], from [batch, events] item numbers with the latest last."""
    recent = history[:, -RECENT:]
    batch, count = tf.unstack(tf.shape(recent))
    fading = tf.constant(RECENT_DECAY ** np.arange(RECENT)[::-1, None], tf.float32)[RECENT - count :]
    shape = [batch, count * NEIGHBOURS]
    return tf.reshape(tf.gather(items, recent), shape), tf.reshape(tf.gather(strengths, recent) * fading, shape)
