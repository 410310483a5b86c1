"""The part of an item's score that is counted, not learned: its popularity and its age."""

import numpy as np

from afra.models.features.keys import State
from afra.models.learner import Task
from afra.models.transformer.age_curve import birth_slots
from afra.models.transformer.blocks import HIDDEN
from afra.models.transformer.settings import Settings

POWER = 0.5
UNTRAINED = -10.0


class Prior:
    """`popularity` and `born` are per item number. A later model keeps the `curve`, with which its weights fit."""

    def __init__(self, settings: Settings, task: Task, previous: State | None) -> None:
        self.born, self.curve = birth_slots(task), previous["curve"] if previous else np.zeros(1, np.float32)
        self.popularity = np.full(task.catalogue.size, HIDDEN, np.float32)
        counts = task.of_targets(task.stats.targets)
        if settings.prior:
            scores = POWER * np.log(counts + 2)
            task.of_targets(self.popularity)[:] = scores - scores.mean()
        else:  # an embedding that was never trained would outscore most that were
            task.of_targets(self.popularity)[:] = np.where(counts > 0, 0, UNTRAINED)
