"""How the demand for an item changes with its age: a curve that is counted from the log and added to the scores.

Without it, an item's embedding has to stand for its first days and its later ones alike, and it is pushed down by all
the events from before it existed.
"""

import numpy as np
import tensorflow as tf

from afra.models.learner import Task
from afra.schemas.catalogue import NO_TIME
from afra.schemas.sequences import DAY, Sequences

SLOT = DAY // 4  # the unit of age
EDGES = np.append(2 ** np.arange(13) - 1, 2**31)  # of the buckets of age, in slots
LONG_AGO = -(2**30)
UNBORN = -10.0
ITEM_DOUBT, BUCKET_DOUBT = 2, 10  # made-up events at the mean rate, so that a few real ones say little
MIN_EVENTS = 30  # seen or expected in a bucket; with fewer, it takes the rate of the bucket before
ROUNDS = 60


def birth_slots(task: Task) -> np.ndarray:
    """Per item number. An item with neither `created` nor an event is not taken for a new one."""
    born, dated = task.stats.first_time.copy(), task.stats.events > 0
    created = task.catalogue.target.created
    np.minimum(task.of_targets(born), created, task.of_targets(born), where=created != NO_TIME)
    task.of_targets(dated)[:] |= created != NO_TIME
    return np.where(dated, born // SLOT, LONG_AGO).astype(np.int32)


def fit_curve(chunk: Sequences, task: Task) -> np.ndarray:
    """The log-rate of an item that does not exist yet, and then at each age in slots.

    At any time, an item's share of the targets is taken to follow its appeal times its age's rate, fitted in turns.
    """
    born, target = birth_slots(task), np.flatnonzero(chunk.target)
    # An item's first event would be at age 0 whatever the curve, where it is what dates the item.
    undated = np.append(False, task.catalogue.target.created == NO_TIME)[chunk.item[target]]
    opening = target[undated & (chunk.time[target] == task.stats.first_time[chunk.item[target]])]
    target = np.setdiff1d(target, opening[np.unique(chunk.item[opening], return_index=True)[1]], assume_unique=True)
    if not len(target):
        return np.zeros(1, np.float32)
    items = np.flatnonzero(task.stats.targets)
    of_item = np.bincount(chunk.item[target], minlength=len(born))[items]
    of_bucket = np.histogram(chunk.time[target] // SLOT - born[chunk.item[target]], EDGES)[0]
    slots, traffic = np.unique(chunk.time[target] // SLOT, return_counts=True)
    births, cohort = np.unique(born[items], return_inverse=True)
    # Where each bucket starts among the slots, for each birth, and among the births, for each slot.
    later, earlier = (
        np.searchsorted(slots, births[:, None] + EDGES),
        np.searchsorted(births, slots[:, None] - EDGES, "right"),
    )
    appeal, rate = np.ones(len(items)), np.ones(len(of_bucket))
    for _ in range(ROUNDS):
        together = np.bincount(cohort, appeal)
        rivalry = -_between(together, earlier) @ rate
        exposure = _between(traffic / rivalry, later)
        unaged = together @ exposure
        rate = (of_bucket + BUCKET_DOUBT) / (unaged + BUCKET_DOUBT)
        appeal = (of_item + ITEM_DOUBT) / ((exposure @ rate)[cohort] + ITEM_DOUBT)
    counted = np.maximum.accumulate(np.arange(len(rate)) * (np.maximum(unaged, of_bucket) >= MIN_EVENTS))
    buckets = np.searchsorted(EDGES, np.arange(EDGES[counted[-1]] + 1), side="right") - 1
    return np.append(UNBORN, np.log(rate[counted[buckets]])).astype(np.float32)


def _between(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The sums of `values` between each row's neighbouring bounds."""
    return np.diff(np.append(0, np.cumsum(values))[bounds])


def by_age(curve: tf.Tensor, now: tf.Tensor, born: tf.Tensor) -> tf.Tensor:
    """The curve at each age. `now` and `born` are slots, and broadcast."""
    return tf.gather(curve, tf.minimum(tf.nn.relu(now + 1 - born), tf.size(curve) - 1))
