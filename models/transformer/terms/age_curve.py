"""Fits the age curve: a multiplicative model of demand, by iterative proportional fitting.

In any slot of time, an item's share of the targets is taken to be

    appeal[item] * rate[the item's age] / the same summed over all items.

Appeals and rates are fitted in turns, each as what was observed over what the others predict. So neither growing
traffic nor better items in later seasons can pass for an effect of age.
"""

import numpy as np

from afra.models.learner import Task
from afra.models.transformer.terms.term import SLOT
from afra.schemas.catalogue import NO_TIME
from afra.schemas.sequences import Sequences

# Ages fall into buckets that double in width. The first is for an item that is not released yet.
AGE_EDGES = np.array([-(2**31), *(2 ** np.arange(13) - 1), 2**31])
CURVE_LENGTH = 2 + AGE_EDGES[-2]
UNRELEASED_RATE = np.exp(-10.0)  # unless the log shows that `created` comes after an item's events
ITEM_SHRINKAGE, BUCKET_SHRINKAGE = 2, 10  # made-up events at the mean rate, so that a few real ones say little
MIN_EVENTS = 30  # seen or expected in a bucket; with fewer, it takes the rate of the bucket before
ROUNDS = 60


def release_slots(task: Task) -> np.ndarray:
    """[recommendable items]"""
    return task.stats.release_times(task.catalogue) // SLOT


def fit_age_curve(chunk: Sequences, task: Task) -> np.ndarray:
    """[CURVE_LENGTH] log-rates: of an item that is not released yet, and then at each age in slots."""
    events = _informative_targets(chunk, task)
    if not len(events):
        return np.zeros(CURVE_LENGTH, np.float32)
    released, row, slot = release_slots(task), chunk.item[events] - 1, chunk.time[events] // SLOT
    items = np.flatnonzero(task.of_targets(task.stats.targets))
    events_of_item = np.bincount(row, minlength=len(released))[items]
    events_of_bucket = np.histogram(slot - released[row], AGE_EDGES)[0]
    slots, traffic = np.unique(slot, return_counts=True)
    # Items that were released in one slot age together, so they are worked on as one cohort.
    releases, cohort = np.unique(released[items], return_inverse=True)
    slot_bounds = np.searchsorted(slots, releases[:, None] + AGE_EDGES)  # [cohorts, edges] when each is of each age
    cohort_bounds = np.searchsorted(releases, slots[:, None] - AGE_EDGES, "right")  # [slots, edges] and the reverse

    appeal, rate = np.ones(len(items)), np.append(UNRELEASED_RATE, np.ones(len(events_of_bucket) - 1))
    for _ in range(ROUNDS):
        cohort_appeal = np.bincount(cohort, appeal)
        competition = -_sums_between(cohort_appeal, cohort_bounds) @ rate  # [slots] the share's denominator
        exposure = _sums_between(traffic / competition, slot_bounds)  # [cohorts, buckets] events per appeal and rate
        expected = cohort_appeal @ exposure  # [buckets] events at a rate of 1
        rate = (events_of_bucket + BUCKET_SHRINKAGE) / (expected + BUCKET_SHRINKAGE)
        rate[0] = max(events_of_bucket[0] / (expected[0] + BUCKET_SHRINKAGE), UNRELEASED_RATE)
        appeal = (events_of_item + ITEM_SHRINKAGE) / ((exposure @ rate)[cohort] + ITEM_SHRINKAGE)

    buckets = np.arange(len(rate))
    is_known = (np.maximum(expected, events_of_bucket) >= MIN_EVENTS) | (buckets <= 1)
    rate = rate[np.maximum.accumulate(np.where(is_known, buckets, 0))]
    return np.log(rate[np.searchsorted(AGE_EDGES, np.arange(CURVE_LENGTH) - 1, "right") - 1]).astype(np.float32)


def _informative_targets(chunk: Sequences, task: Task) -> np.ndarray:
    """All targets but the one that dates an item without `created`: that is at age 0 whatever the curve."""
    targets = np.flatnonzero(chunk.target)
    items = chunk.item[targets]
    dating = (task.catalogue.target.created[items - 1] == NO_TIME) & (
        chunk.time[targets] == task.stats.first_time[items]
    )
    _, first_of_each = np.unique(items[dating], return_index=True)
    return np.setdiff1d(targets, targets[dating][first_of_each], assume_unique=True)


def _sums_between(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """[rows, edges - 1]: the sums of `values` between each row's neighbouring bounds; negative where they fall."""
    return np.diff(np.append(0, np.cumsum(values))[bounds])
