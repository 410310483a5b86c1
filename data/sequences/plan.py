"""Decisions that need the whole log: which days are kept, where the test period starts, and how work is divided."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from afra.data.sequences.reader import Intake
from afra.data.sequences.shard import SHARD_BITS, Scan
from afra.data.sources.problems import describe
from afra.schemas.errors import InputError
from afra.schemas.summary import Problem

BUCKET_EVENTS = 2**20  # a worker orders this many at once, or fewer
BLOCK_EVENTS = 2**16 * 3 // 2  # a record holds from half of this to all of it
# The last events are strays if they follow a gap of more than so many days and are at most this share of the log.
STRAY_RULES = ((7, 0.001), (30, 0.01), (365, 0.1))


@dataclass(frozen=True)
class Plan:
    days: dict[int, int]  # the days kept, in order, and their events
    test_day: int | None  # the first day of the test period; None with `leave_last`
    bucket_bits: int  # users whose hashes share this many first bits are ordered together
    block_bits: int  # and those who share this many lie in one record
    problems: list[Problem]


class Chunk(NamedTuple):
    """One bucket's bytes in a spill, whose schema ends at `header`."""

    name: str
    header: int
    start: int
    end: int


def make_plan(scans: list[Scan], intake: Intake) -> Plan:
    split, problems = intake.config.split, intake.problems()
    counts: Counter[int] = Counter()
    for scan in scans:
        counts.update(scan.days)
        problems.add(scan.problems)
    if not counts:
        causes = "".join(f"\n{describe(problem)}" for problem in problems.listed())
        raise InputError(f"{intake.config.events.path} holds no usable event{causes}")
    end = _end(counts, intake)
    test_day = end - (split.test_days or 1) if intake.timed and not split.leave_last else None
    start = (end if test_day is None else test_day) - split.window_days if split.window_days else min(counts)
    days = {day: counts[day] for day in sorted(counts) if start <= day < end}
    block_bits = _bits(sum(days.values()), BLOCK_EVENTS)
    bucket_bits = min(_bits(counts.total(), BUCKET_EVENTS), SHARD_BITS)
    return Plan(days, test_day, bucket_bits, block_bits, problems.listed())


def chunks(scan: Scan, plan: Plan) -> Iterator[tuple[int, Chunk]]:
    """The addresses of a scan's events, by bucket."""
    for name, offsets in scan.spills:
        edges = offsets[:: 2 ** (SHARD_BITS - plan.bucket_bits)]
        for bucket, (start, end) in enumerate(pairwise(edges)):
            if end > start:
                yield bucket, Chunk(name, offsets[0], start, end)


def _bits(events: int, most: int) -> int:
    return ((events - 1) // most).bit_length()


def _end(counts: Counter[int], intake: Intake) -> int:
    """The day after the last one kept."""
    if (last_day := intake.config.split.last_day) is None:
        return 1 + (_last_day(counts) if intake.config.events.stray_times == "drop" else max(counts))
    day = (last_day - date(1970, 1, 1)).days
    if not intake.timed or day not in counts:
        raise InputError(f"split.last_day: {intake.config.events.path} has no event on {last_day}")
    return day + 1


def _last_day(counts: Counter[int]) -> int:
    days, events = np.array(sorted(counts.items())).T
    share_after = (events.sum() - events.cumsum()[:-1]) / events.sum()
    strays = np.any([(np.diff(days) > gap) & (share_after <= share) for gap, share in STRAY_RULES], axis=0)
    return int(days[strays.argmax() if strays.any() else -1])
