"""A run also reads what the service took in."""

import pyarrow as pa
import pytest
from upath import UPath

from afra.data.sequences.generate import generate
from afra.schemas.dataset import Dataset
from afra.schemas.sequences import DAY
from afra.storage.handover import EVENTS, Deletions, Handover, user_key, write_table
from tests.data.logs import START, built, clicks, configure, histories, write

NOON = START + DAY // 2


def hand_over(folder, *events):
    """Each event is (user, session, item, time), and perhaps an action."""
    handover, names = Handover(UPath(folder / "live")), ("user_id", "session_id", "item_id", "timestamp", "action")
    rows = [dict(zip(names, event, strict=False)) | {"entity": "item", "received": 1} for event in events]
    write_table(handover.event_file(1), pa.Table.from_pylist(rows, EVENTS))
    return handover


def items_of(dataset):
    return {user: "".join(event.item for event in events) for user, events in histories(dataset).items()}


def test_handed_events_count_once_and_a_session_joins_its_user(tmp_path):
    exported = [
        ("ann", "a", NOON + 0.25, "DE"),
        ("bob", "b", NOON - 2 * DAY, "FR"),
        ("bob", "a", NOON - DAY * 2 + 1, ""),
    ]
    write(tmp_path / "events.csv", "user_id,item_id,timestamp,country", exported)
    handover = hand_over(
        tmp_path,
        ("ann", None, "a", NOON + 1),
        (None, "s1", "b", NOON + 60),
        ("ann", "s1", "a", NOON + 120),
        (None, "s2", "c", NOON + 60),
        ("bob", None, "b", NOON, "return"),
    )
    config = configure(tmp_path, events="path: events.csv, context: [country]")
    summary = generate(config, dataset := Dataset(UPath(tmp_path / "dataset")), handover=handover.folder)
    assert items_of(dataset) == {"ann": "aba", "bob": "bab", "session:s2": "c"}
    assert (summary.skipped, summary.problems, summary.negative_events) == ({"also_exported": 1}, [], 1)


@pytest.mark.parametrize(("header", "cells"), [("timestamp,step", (START, 1)), ("step", (1,))])
def test_they_follow_an_export_that_has_only_dates_or_no_times(tmp_path, header, cells):
    write(tmp_path / "events.csv", f"user_id,item_id,{header}", [("ann", "a", *cells)])
    handover = hand_over(tmp_path, *(("ann", None, item, NOON + n) for n, item in enumerate("acbc")))
    dataset, _ = built(configure(tmp_path, events="path: events.csv, order: step"), tmp_path, handover.folder)
    assert items_of(dataset) == {"ann": "acbc"}
    assert len({event.time for event in histories(dataset)["ann"]}) == 1


def test_a_deleted_user_is_left_out_of_the_export_too(tmp_path):
    write(
        tmp_path / "events.csv",
        "user_id,item_id,timestamp",
        [("ann", "a", NOON), ("bob", "a", NOON), ("ann", "b", NOON + 9)],
    )
    handover = Handover(UPath(tmp_path / "live"))
    handover.write_deletions(Deletions({user_key("ann"): NOON + 5}, {user_key("ann"): 1}))
    dataset, summary = built(configure(tmp_path), tmp_path, handover.folder)
    assert (items_of(dataset), summary.skipped) == ({"ann": "b", "bob": "a"}, {"deleted_user": 1})


def test_a_trial_call_does_not_become_the_test_period(tmp_path):
    write(tmp_path / "events.csv", "user_id,item_id,timestamp", clicks())
    handover = hand_over(tmp_path, ("ann", None, "i1", START + 9 * DAY))
    config = configure(tmp_path, "split: {test_days: 1}\nevaluation: {min_cases: 10}")
    summary = generate(config, Dataset(UPath(tmp_path / "dataset")), handover=handover.folder)
    assert (summary.cases, summary.skipped) == (10, {"stray_time": 1})
