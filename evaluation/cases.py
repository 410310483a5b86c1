"""The test cases of one block of users, with their segments and the histories that each mode asks with."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from afra.schemas.catalogue import Catalogue
from afra.schemas.metrics import SEGMENTS
from afra.schemas.sequences import DAY, Part, Sequences


@dataclass(frozen=True)
class Cases:
    """Each array has a row per case. A visit is a user's events of one day; without times, each basket is one."""

    block: Sequences
    event: np.ndarray
    user_hash: np.ndarray
    segments: np.ndarray  # [cases, SEGMENTS] bool
    visit_start: np.ndarray  # the first event of the case's visit, where the batch mode's history ends
    previous_visit: np.ndarray  # for a visit's first case, the first event of the user's visit before; else -1
    unavailable: int


def find_cases(block: Sequences, catalogue: Catalogue) -> Cases:
    is_case = block.target & (block.part == Part.TEST)
    block = block.where(np.isin(block.user, block.user[is_case]))
    event = np.flatnonzero(block.target & (block.part == Part.TEST))
    available = catalogue.target.available[block.item[event]]
    event = event[available]

    index = np.arange(len(block))
    day = block.time // DAY if catalogue.timed else block.basket_start
    opens_visit = (block.position == 0) | (day != np.roll(day, 1))
    visit_starts = np.maximum.accumulate(np.where(opens_visit, index, 0))
    visit_start, user_start = visit_starts[event], block.starts[block.user[event]]

    of_target_before = np.append(0, np.cumsum(block.entity == 0))
    new, returning = visit_start == user_start, of_target_before[visit_start] > of_target_before[user_start]
    segments = {
        "all": np.ones(len(event), bool),
        "new": new,
        "new_to_target": ~new & ~returning,
        "returning": returning,
        "first_event": block.basket_start[event] == user_start,
    }
    comes_back = ~new & (np.diff(visit_start, prepend=-1) > 0)
    return Cases(
        block,
        event,
        pd.util.hash_array(block.users.to_numpy(zero_copy_only=False), categorize=False)[block.user[event]],
        np.stack([segments[name] for name in SEGMENTS], axis=1),
        visit_start,
        np.where(comes_back, visit_starts[visit_start - 1], -1),
        unavailable=int((~available).sum()),
    )
