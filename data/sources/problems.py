"""Counts the rows that break a rule, and keeps the first of each kind as an example."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from afra.schemas.summary import Problem

ROW_BITS = 40  # a place is a file's index in its table, then the row's index in this many bits

LEFT_OUT = "left out"
BARE = "kept as an id without features, and never recommended"
RULES = {
    "malformed_row": f"{LEFT_OUT}: it has more or fewer cells than the header; see the table's `quote` and `escape`",
    "duplicate": f"{LEFT_OUT}: an earlier row is the same event",
    "missing_user": f"{LEFT_OUT}; with `events.session` it would join its session",
    "placeholder_user": f"{LEFT_OUT}: the id stands for nobody; with `events.session` it would join its session",
    "missing_item": LEFT_OUT,
    "missing_time": LEFT_OUT,
    "missing_order": LEFT_OUT,
    "missing_id": LEFT_OUT,
    "unknown_entity": f"{LEFT_OUT}: `entities` does not name it",
    "stray_time": f"{LEFT_OUT}: it lies far after the rest of the log",
    "outside_window": f"{LEFT_OUT}: it lies outside `split.window_days` or after `split.last_day`",
    "also_exported": f"{LEFT_OUT}: the service took it in, and the export has it too",
    "deleted_user": f"{LEFT_OUT}: the service was told to forget the user",
    "rounded_id": "kept, but a spreadsheet has cut this id's digits, so different ids may have become one",
    "unlisted_item": f"{BARE}: its entity's table lacks it",
    "unlisted_member": f"{BARE}: its entity's table lacks it",
    "unlisted_parent": f"{BARE}: its entity's table lacks it",
    "duplicate_item": "the first row of each id is used; a `query` can pivot a table that has a row per property",
    "duplicate_member": "counted once",
    "member_cycle": f"{LEFT_OUT}: it makes an item a member of itself",
}
INTENDED = ("outside_window", "also_exported", "deleted_user")  # counted as skipped, and no fault


@dataclass
class Problems:
    """The faults found so far in the rows of one table, by reason."""

    table: str
    files: Sequence[str]  # the name of each of its sources
    found: dict[str, Problem] = field(default_factory=dict)

    def note(
        self, reason: str, places: np.ndarray, example: Callable[[int], object], count: int = 0, rule: str = ""
    ) -> None:
        """`example` gives the value at an index of `places`. `count` is needed where a place stands for many rows."""
        if len(places):
            first = int(places.argmin())
            file, row = divmod(int(places[first]), 1 << ROW_BITS)
            problem = Problem(
                reason=reason,
                table=self.table,
                count=count or len(places),
                rule=rule or RULES[reason],
                example=str(example(first))[:120],
                file=self.files[file],
                row=row + 1,
            )
            self.add([problem])

    def add(self, problems: Sequence[Problem]) -> None:
        for problem in problems:
            if known := self.found.get(problem.reason):
                first = min(known, problem, key=lambda one: (one.file, one.row))
                problem = replace(first, count=known.count + problem.count)
            self.found[problem.reason] = problem

    def listed(self) -> list[Problem]:
        return [self.found[reason] for reason in sorted(self.found)]


def describe(problem: Problem) -> str:
    rows = f"{problem.count:,} row{'s' * (problem.count != 1)}"
    return (
        f"{problem.table}: {problem.reason} in {rows} ({problem.rule}). "
        f"First in {problem.file}, row {problem.row:,}: {problem.example!r}"
    )
