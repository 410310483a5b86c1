"""Splits the events into training, validation and test.

How long the test period is can depend on counts of the whole log, which a bucket does not have. So a bucket gives each
event a `fold`, counted back from the end, and the number of folds to hold out is settled afterwards. A fold is 24
hours. With `leave_last` there are three: a user's test case, their validation case, and all that came before.
"""

from typing import NamedTuple

import numpy as np

from afra.data.sequences.columns import EventColumns, spread
from afra.schemas.config.root import Config
from afra.schemas.sequences import LEAVE_LAST_TARGETS

TRAINING_FOLD = 2  # with `leave_last`


class HeldOut(NamedTuple):
    test_folds: int
    folds: int  # those of the test, and the one for validation if there is one

    def parts(self, fold: np.ndarray) -> np.ndarray:
        """Each event's `Part`."""
        return (fold < self.folds).astype(np.int8) + (fold < self.test_folds)


LEAVE_LAST = HeldOut(1, TRAINING_FOLD)


def last_days(config: Config, targets_per_fold: np.ndarray) -> HeldOut:
    """`split.test_days`; else the fewest days that give `evaluation.min_cases` and leave something to train on."""
    cases = np.cumsum(targets_per_fold)
    enough = (cases >= config.evaluation.min_cases) & (cases < cases[-1])
    days = config.split.test_days or int(enough.argmax()) + 1
    return HeldOut(days, days)


def leave_last_folds(events: EventColumns, whole_baskets: bool) -> np.ndarray:
    """Holds out each user's last two targets, or with `whole_baskets` their last two baskets that have a target.

    Something is always left to train on, so a user with two baskets has a test and no validation.
    """
    new_user, new_basket, target = events.changes("user"), events.changes("basket"), events["target"]
    counted = new_basket & spread(np.logical_or, target, new_basket) if whole_baskets else target
    so_far = np.cumsum(counted, dtype=np.int32)
    still_to_come = spread(np.maximum, so_far, new_user) - so_far
    targets, units = (spread(np.add, flags.astype(np.int32), new_user) for flags in (target, counted))
    held_out = (targets >= LEAVE_LAST_TARGETS) & (still_to_come < np.minimum(units - 1, TRAINING_FOLD))
    fold = np.where(held_out, still_to_come, TRAINING_FOLD)
    # What shares a basket with a held-out event is not trained on either.
    return np.where(spread(np.minimum, fold, new_basket) < TRAINING_FOLD, np.minimum(fold, 1), fold).astype(np.int32)
