"""The test cases of a block of users: their segments, their baskets, and where each mode's history ends."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from afra.schemas.catalogue import Catalogue
from afra.schemas.metrics import SEGMENTS
from afra.schemas.sequences import DAY, Part, Sequences

CASES_AT_ONCE = 16_384


@dataclass(frozen=True)
class Cases:
    """Each array has a row per case. A visit is a user's events of one day; without times, each basket is one."""

    block: Sequences
    event: np.ndarray  # the case's index in the block
    user_hash: np.ndarray
    segments: np.ndarray  # [cases, SEGMENTS] bool
    visit_start: np.ndarray  # the first event of the case's visit, where the batch mode's history ends
    previous_visit: np.ndarray  # for a visit's first case, the first event of the user's visit before; else -1

    def __len__(self) -> int:
        return len(self.event)

    def where(self, keep: np.ndarray) -> "Cases":
        arrays = (self.event, self.user_hash, self.segments, self.visit_start, self.previous_visit)
        return Cases(self.block, *(array[keep] for array in arrays))

    def segment(self, name: str) -> np.ndarray:
        return self.segments[:, SEGMENTS.index(name)]

    @property
    def item(self) -> np.ndarray:
        return self.block.item[self.event]

    @property
    def time(self) -> np.ndarray:
        return self.block.time[self.event]

    @property
    def value(self) -> np.ndarray:
        """0 where the log does not say."""
        return np.fmax(self.block.value[self.event], 0)

    @property
    def scripted(self) -> np.ndarray:
        return self.block.scripted[self.event]

    @cached_property
    def opens_basket(self) -> np.ndarray:
        """Whether each case is the first of its basket."""
        return np.diff(self.block.basket_start[self.event], prepend=-1) > 0

    @cached_property
    def basket(self) -> np.ndarray:
        """The number of each case's basket, from 0."""
        return np.cumsum(self.opens_basket) - 1

    @cached_property
    def basket_hash(self) -> np.ndarray:
        """A number for each case's basket that looks random, and is the same however the log is sorted or sharded."""
        place = self.block.position[self.block.basket_start[self.event]]
        return pd.util.hash_array(self.user_hash + place.astype(np.uint64))

    def sampled(self, share: float) -> np.ndarray:
        """Marks the cases of about that share of the baskets."""
        return self.basket_hash / 2.0**64 <= share


def is_held_out_target(block: Sequences) -> np.ndarray:
    return block.target & (block.part == Part.TEST)


def find_cases(block: Sequences, catalogue: Catalogue) -> Iterator[Cases]:
    """The cases whose item is available, for a few whole users at a time."""
    per_user = np.bincount(block.user[_is_case(block, catalogue)], minlength=len(block.lengths))
    portion = np.where(per_user > 0, np.cumsum(per_user) // CASES_AT_ONCE, -1)
    for number in np.unique(portion[portion >= 0]):
        yield _cases_of(block.where(portion[block.user] == number), catalogue)


def _is_case(block: Sequences, catalogue: Catalogue) -> np.ndarray:
    is_case = is_held_out_target(block)
    is_case[is_case] = catalogue.target.available[block.item[is_case]]
    return is_case


def _cases_of(block: Sequences, catalogue: Catalogue) -> Cases:
    event = np.flatnonzero(_is_case(block, catalogue))
    day = block.time // DAY if catalogue.timed else block.basket_start
    opens_visit = (block.position == 0) | (day != np.roll(day, 1))
    visit_starts = np.maximum.accumulate(np.where(opens_visit, np.arange(len(block)), 0))
    visit_start, user_start = visit_starts[event], block.starts[block.user[event]]

    of_target_before = np.append(0, np.cumsum(block.entity == 0))
    new, returning = visit_start == user_start, of_target_before[visit_start] > of_target_before[user_start]
    repeat = _first_event_on_item(block, catalogue)[event] < block.basket_start[event]
    segments = {
        "all": np.ones(len(event), bool),
        "new": new,
        "new_to_target": ~new & ~returning,
        "returning": returning,
        "first_event": block.basket_start[event] == user_start,
        "repeat": repeat,
        "first_time": ~repeat,
    }
    comes_back = ~new & (np.diff(visit_start, prepend=-1) > 0)
    return Cases(
        block,
        event,
        pd.util.hash_array(block.users.to_numpy(zero_copy_only=False), categorize=False)[block.user[event]],
        np.stack([segments[name] for name in SEGMENTS], axis=1),
        visit_start,
        np.where(comes_back, visit_starts[visit_start - 1], -1),
    )


def _first_event_on_item(block: Sequences, catalogue: Catalogue) -> np.ndarray:
    """[events] the index of the same user's first event on the same item."""
    pairs = block.user.astype(np.int64) * catalogue.size + catalogue.numbers(block.entity, block.item)
    _, first, pair = np.unique(pairs, return_index=True, return_inverse=True)
    return first[pair]
