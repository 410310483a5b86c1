import tempfile
from functools import partial
from pathlib import Path

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.io.tfrecordio import _TFRecordUtil
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from upath import UPath

from afra.data.sequences import counts as tallies
from afra.data.sequences import plan
from afra.data.sequences import shard as scatter
from afra.data.sequences.generate import generate
from afra.data.sequences.ingestion import check_tables
from afra.schemas.config.evaluation import Evaluation
from afra.schemas.dataset import Dataset
from afra.schemas.errors import InputError
from afra.schemas.sequences import DAY, Part, Sequences
from tests.data.logs import START, Event, built, clicks, configure, histories, records, write

HEADER = "user_id,item_id,timestamp,action,country"
ROLES = "action: action, context: [country]"
quick = settings(max_examples=12, deadline=None, derandomize=True, database=None)
ids = st.sampled_from(["0", "7", "007", "a,b", 'say "x"', "true", "é😀", "-9223372036854775808"])
logs = st.lists(
    st.tuples(
        st.sampled_from(["0", "00", "u"]),
        ids,
        st.integers(START, START + 3 * DAY),
        st.sampled_from(["view", "buy", "save", ""]),
        ids | st.just(""),
    ),
    min_size=4,
    max_size=25,
    unique_by=lambda row: row[2],
)
splits = st.sampled_from(["split: {test_days: 1}", "split: {leave_last: true}"])


def test_a_hand_worked_log_with_two_entities(tmp_path):
    rows = [
        ("ann", "1", START + DAY, 1, "outfit", "click", "DE"),
        ("ann", "1", START, 2, "article", "click", ""),
        ("bob", "9", START + DAY + 5, 1, "outfit", "save", "FR"),
        ("ann", "2", START, 1, "outfit", "click", "DE"),
        ("ann", "0", START, 2, "outfit", "", "DE"),
    ]
    write(tmp_path / "events.csv", "user_id,item_id,timestamp,step,kind,action,country", rows)
    text = "entities: {article: {}, outfit: {}}\nrecommend: {entity: outfit, actions: [click]}"
    config = configure(tmp_path, text, f"path: events.csv, order: step, entity: kind, {ROLES}")
    summary = generate(config, dataset := Dataset(UPath(f"memory://{tmp_path.name}")))
    assert histories(dataset) == {
        "ann": [
            Event("2", Part.TRAIN, START, "outfit", True, "click", ("DE",)),
            Event("1", Part.TRAIN, START, "article", False, "click", (None,)),
            Event("0", Part.TRAIN, START, "outfit", False, None, ("DE",)),
            Event("1", Part.TEST, START + DAY, "outfit", True, "click", ("DE",)),
        ],
        "bob": [Event("9", Part.TEST, START + DAY + 5, "outfit", False, "save", ("FR",))],
    }
    assert dataset.catalogue.target.ids.to_pylist() == ["0", "2", "1", "9"]
    assert (dataset.catalogue.target.trained, summary.cases, summary.items) == (2, 1, {"outfit": 4, "article": 1})
    assert summary.days == {"2024-03-18": 3, "2024-03-19": 2}
    assert summary == check_tables(config)
    with UPath(dataset.record_files[0]).open("rb") as file:
        assert _TFRecordUtil.read_record(file) == records(dataset)[0]  # which verifies both checksums
    assert not (dataset.folder / "scratch").exists()


def test_leave_last_counts_targets_alone_and_needs_three(tmp_path):
    actions = {"many": "buy view buy view buy view", "few": "buy view buy"}
    rows = [(user, "ab"[n % 2], n, act) for user, text in actions.items() for n, act in enumerate(text.split())]
    write(tmp_path / "events.csv", "user_id,item_id,step,action", rows[::-1])
    config = configure(tmp_path, "recommend: {actions: [buy]}", "path: events.csv, order: step, action: action")
    dataset, summary = built(config, tmp_path)
    parts = {user: [event.part for event in events] for user, events in histories(dataset).items()}
    assert parts == {"many": [0, 0, 1, 1, 2, 2], "few": [0, 0, 0]}
    assert not dataset.catalogue.timed
    assert "no column `timestamp`" in summary.warnings[0]


def test_fractions_of_a_second_order_events(tmp_path):
    write(tmp_path / "events.csv", "user_id,item_id,timestamp", [("u", "y", START + 0.5), ("u", "z", START + 0.25)])
    assert [event.item for event in histories(built(configure(tmp_path), tmp_path)[0])["u"]] == ["z", "y"]


def test_ties_in_a_log_of_dates_keep_files_and_rows(tmp_path):
    write(tmp_path / "events-1.csv", "user_id,item_id,timestamp", [("u", "z", START), ("u", "y", START)])
    write(tmp_path / "events-2.csv", "user_id,item_id,timestamp", [("u", "x", START), ("u", "first", START - DAY)])
    dataset, _ = built(configure(tmp_path, events="path: events-*.csv"), tmp_path)
    assert [event.item for event in histories(dataset)["u"]] == ["first", "z", "y", "x"]


def build(rows, split, suffixes=("csv",)):
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "events")).mkdir()
        for n, suffix in enumerate(suffixes):
            write(folder / f"{n}.{suffix}", HEADER, rows[n :: len(suffixes)])
        dataset, _ = built(configure(name, split, f"path: events, stray_times: keep, {ROLES}"), name)
        return records(dataset), dataset.catalogue, histories(dataset)


@quick
@given(
    logs, splits, st.randoms(), st.lists(st.sampled_from(["csv", "tsv", "jsonl", "parquet"]), min_size=1, max_size=3)
)
def test_row_order_file_count_and_format_change_no_byte(rows, split, random, suffixes):
    assert build(random.sample(rows, len(rows)), split, suffixes) == build(rows, split)


@quick
@given(logs, splits)
def test_held_out_events_leave_no_trace_in_what_is_trained_on(rows, split):
    held_out = set()
    for user in {row[0] for row in rows}:
        times = sorted(row[2] for row in rows if row[0] == user)
        last_day = [time for time in times if time > max(row[2] for row in rows) - DAY]
        held_out.update(last_day if "test_days" in split else times[-2:] * (len(times) >= 3))
    _, catalogue, found = build(rows, split)
    events = [event for history in found.values() for event in history]
    assert {event.time for event in events if event.part != Part.TRAIN} == held_out
    assert set(catalogue.trained().target.ids.to_pylist()) == {row[1] for row in rows if row[2] not in held_out}
    altered = [(row[0], "!new", row[2], "!act", "!place") if row[2] in held_out else row for row in rows]
    assert build(altered, split)[1].trained() == catalogue.trained()


def test_several_processes_and_many_buckets_give_the_same_records(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    (tmp_path / "events").mkdir()
    for n in range(3):
        columns = (random.integers(300, size=900), random.integers(40, size=900), random.integers(9, size=900))
        rows = [
            (user, item, START + day * DAY, "view", f"c{item % 3}") for user, item, day in zip(*columns, strict=True)
        ]
        write(tmp_path / "events" / f"{n}.csv", HEADER, rows)
    config = configure(tmp_path, events=f"path: events, {ROLES}")
    whole, expected = built(config, tmp_path / "whole")
    monkeypatch.setattr("afra.data.sequences.reader.TASK_BYTES", 0)
    options = ["--direct_num_workers=2", "--direct_running_mode=multi_processing"]
    apart = Dataset(UPath(tmp_path / "apart"))
    assert generate(config, apart, partial(beam.Pipeline, argv=options)) == expected
    assert (records(apart), apart.catalogue) == (records(whole), whole.catalogue)

    monkeypatch.setattr(plan, "BUCKET_EVENTS", 400)
    monkeypatch.setattr(plan, "BLOCK_EVENTS", 100)
    monkeypatch.setattr(scatter, "SPILL_ROWS", 1)
    monkeypatch.setattr(tallies, "MERGE_ROWS", 1)
    assert generate(config, apart) == expected
    assert (len(apart.record_files), len(records(apart))) == (8, 32)
    assert Sequences.join(list(map(Sequences.from_bytes, records(apart)))).to_bytes() == records(whole)[0]


@pytest.mark.parametrize("last", ["u9,i9,1710720000", "u9,i9", "\nu9,i9,soon\nu9,i9,1710720000"])
def test_small_files_that_are_read_as_one_give_what_they_would_apart(tmp_path, monkeypatch, last):
    for n in range(3):
        write(tmp_path / f"events-{n}.csv", "user_id,item_id,timestamp", clicks()[20 * n : 20 * n + 21])
    with (tmp_path / "events-1.csv").open("a") as file:
        file.write(last)
    config = configure(tmp_path, events="path: events-*.csv")
    together = check_tables(config)
    duplicate = next(problem for problem in together.problems if problem.reason == "duplicate")
    assert (duplicate.count, Path(duplicate.file).name, duplicate.row) == (2, "events-1.csv", 1)
    monkeypatch.setattr("afra.data.sources.small_files.SMALL", 0)
    assert check_tables(config) == together


def test_a_caller_that_trains_nothing_may_have_a_single_event(tmp_path):
    write(tmp_path / "events.csv", "user_id,item_id,timestamp", clicks(1))
    dataset, summary = built(replace(configure(tmp_path), evaluation=Evaluation(min_cases=0)), tmp_path)
    assert (list(histories(dataset)), summary.stops) == (["u0"], [])


def test_a_workers_refusal_arrives_as_its_own_message(tmp_path):
    write(tmp_path / "events.csv", "user_id,item_id,timestamp", clicks())
    with pytest.raises(InputError, match=r"^too few test cases.*min_cases`$"):
        generate(configure(tmp_path, "evaluation: {}"), dataset := Dataset(UPath(tmp_path / "dataset")))
    assert dataset.record_files == []
