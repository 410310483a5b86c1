"""A few counts of today's data, against those of the last accepted run."""

import logging
from collections.abc import Iterator

import numpy as np
from msgspec import Struct, json

from afra.data.sequences.records import read_blocks
from afra.schemas.config.operations import Drift
from afra.schemas.config.root import Config
from afra.schemas.dataset import Dataset
from afra.schemas.errors import InputError
from afra.schemas.files import read_json
from afra.schemas.sequences import Part
from afra.schemas.summary import read_summary
from afra.storage.output import Output

PROFILE_FILE = "profile.json"
EXPECTED = 20  # an action has vanished if this many were expected and none came, which chance does once in 500 million
log = logging.getLogger(__name__)


class Counts(Struct):
    events: int
    actions: dict[str, int]
    unknown_share: float


class Profile(Struct):
    """The test part is counted apart: one broken day hardly shows in a log of months."""

    whole: Counts  # unknown: the entity's table lacks the item
    test: Counts  # unknown: neither a table nor an earlier event names the item
    periods: list[int | None]  # the config's `window_days` and `test_days`, which the counts follow


def profile(config: Config, dataset: Dataset) -> Profile:
    summary, catalogue = read_summary(dataset), dataset.catalogue
    known = np.array([entity.trained for entity in catalogue.entities])
    actions, unknown = np.zeros(len(catalogue.actions.values) + 1, np.int64), 0
    for block in read_blocks(dataset.record_files):
        test = block.part == Part.TEST
        actions += np.bincount(block.action[test] + 1, minlength=len(actions))
        unknown += int((block.item[test] >= known[block.entity[test]]).sum())
    events = int(actions.sum())
    return Profile(
        Counts(summary.events, summary.actions, summary.unknown_item_share),
        Counts(
            events, dict(zip(catalogue.actions.values, actions[1:].tolist(), strict=True)), unknown / max(events, 1)
        ),
        [config.split.window_days, 0 if config.split.leave_last else config.split.test_days or 1],
    )


def check_drift(limits: Drift, output: Output, now: Profile, *, whole_only: bool = False) -> None:
    """Raises if the data has changed too much, unless the config accepts that."""
    if not output.accepted_data.exists():
        return
    found = list(changes(limits, read_json(output.accepted_data, Profile), now, whole_only=whole_only))
    if found and limits.accept:
        log.warning("Accepted a change in the data: %s", "; ".join(found))
        accept(output, now)
    elif found:
        raise InputError(
            f"the data has changed since the last accepted run: {'; '.join(found)}. Nothing was pushed.\n"
            f"If the change is meant, run once with `--set drift.accept=true`, or delete {output.accepted_data}."
        )


def accept(output: Output, now: Profile) -> None:
    output.write(output.accepted_data, json.encode(now))


def changes(limits: Drift, before: Profile, now: Profile, *, whole_only: bool = False) -> Iterator[str]:
    same_periods = before.periods == now.periods
    drop = limits.max_event_drop if same_periods else 1
    yield from _compare("the log", before.whole, now.whole, drop, limits.max_unknown_rise)
    if same_periods and not whole_only:
        yield from _compare("the test part", before.test, now.test, limits.max_test_drop, limits.max_test_unknown_rise)


def _compare(where: str, before: Counts, now: Counts, max_drop: float, max_rise: float) -> Iterator[str]:
    if now.events < (1 - max_drop) * before.events:
        yield f"events in {where} fell from {before.events:,} to {now.events:,}"
    for action, count in before.actions.items():
        if not now.actions.get(action) and count * now.events >= EXPECTED * max(before.events, 1):
            yield f"the action `{action}` vanished from {where}, which had {count:,}"
    if now.unknown_share > before.unknown_share + max_rise:
        yield f"events with unknown items in {where} rose from {before.unknown_share:.0%} to {now.unknown_share:.0%}"
