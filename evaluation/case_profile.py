"""What one pass over the records says about the test cases. It decides which questions the models are asked."""

from dataclasses import dataclass

import numpy as np

from afra.data.sequences.records import read_blocks
from afra.evaluation.baskets import basket_items
from afra.evaluation.cases import find_cases, is_held_out_target
from afra.schemas.catalogue import NO_TIME
from afra.schemas.dataset import Dataset

SAMPLED_BASKETS = 4_000  # the extra questions are asked about no more, so that their cost does not grow with the log
_BASKET_LOG_SHARE = 0.05  # below this share of baskets with several items, a log is one of single events


@dataclass
class CaseProfile:
    users: int = 0
    cases: int = 0
    unavailable: int = 0
    scripted: int = 0
    baskets: int = 0
    baskets_of_several: int = 0
    has_values: bool = False
    log_end: int = NO_TIME
    first_time: int = 0  # this and the next two are of the cases
    early_time: int = 0  # a tenth of them are earlier
    last_time: int = 0

    @property
    def has_baskets(self) -> bool:
        return self.baskets_of_several >= _BASKET_LOG_SHARE * self.baskets

    @property
    def sampled_share(self) -> float:
        return min(1.0, SAMPLED_BASKETS / self.baskets)


def profile_cases(dataset: Dataset) -> CaseProfile:
    profile, catalogue, times = CaseProfile(), dataset.catalogue, []
    for block in read_blocks(dataset.record_files):
        profile.log_end = int(block.time.max(initial=profile.log_end))
        profile.unavailable += int((~catalogue.target.available[block.item[is_held_out_target(block)]]).sum())
        for cases in find_cases(block, catalogue):
            sizes = basket_items(cases, catalogue.target).sizes
            profile.users += len(cases.block.lengths)
            profile.cases += len(cases)
            profile.scripted += int(cases.scripted.sum())
            profile.baskets += len(sizes)
            profile.baskets_of_several += int((sizes > 1).sum())
            profile.has_values |= bool(cases.value.any())
            times.append(cases.time)
    if times:
        marks = np.quantile(np.concatenate(times), [0, 0.1, 1], method="lower").tolist()
        profile.first_time, profile.early_time, profile.last_time = marks
    return profile
