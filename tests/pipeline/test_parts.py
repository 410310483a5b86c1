"""Digests, jobs and failures, each without a pipeline."""

import os
import sqlite3
import traceback

import apache_beam as beam
import pyarrow as pa
import pytest
from upath import UPath

from afra.components.job import Job
from afra.data import digests
from afra.pipeline.cache_keys import cache_keys
from afra.pipeline.failures import explain, unforeseen
from afra.schemas.catalogue import Catalogue, Items, Vocabulary
from afra.schemas.config_file import load_config, parse_config
from afra.schemas.errors import InputError
from afra.storage.handover import EVENTS, Handover, write_table
from tests.pipeline.harness import write_items, write_shop
from tests.pipeline.stand_ins import release


def test_only_a_warm_start_depends_on_the_served_version(tmp_path):
    config = write_shop(tmp_path / "shop", models={"m": {"kind": "ltr", "warm_start": True}, "ltr": {}})
    job = Job.checked(load_config(config), tmp_path / "out")
    before = cache_keys(job)
    release(job.output, "a", before.run)
    assert cache_keys(job) == before, "a run's own push is no change"
    release(job.output, "b")
    after = cache_keys(job)
    assert list(after.training) == ["m"] and after.training != before.training
    assert after.data == before.data and after.evaluation != before.evaluation


def test_events_that_the_service_hands_over_are_new_events(tmp_path):
    job = Job.checked(load_config(write_shop(tmp_path / "shop")), tmp_path / "out")
    before = digests.table_digests(*job)
    write_items(tmp_path / "shop", sold_out={8})
    restocked = digests.table_digests(*job)
    write_table(Handover(job.output.live).event_file(1), EVENTS.empty_table())
    assert before != restocked and before.events == restocked.events != digests.table_digests(*job).events


def test_the_digest_sees_a_change_that_keeps_size_and_time(tmp_path):
    file = UPath(tmp_path) / "events.csv"
    found = []
    for text in ("a,b", "a,c", "a,b"):
        file.write_text(text)
        os.utime(file, (1, 1))
        found.append(digests.files_digest([file]))
    assert found[0] == found[2] != found[1]


def test_the_code_digest_sees_an_edit(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "files", lambda package: tmp_path)
    (tmp_path / "layer.py").write_text("a = 1")
    before = digests.code_digest.__wrapped__()
    (tmp_path / "layer.py").write_text("a = 2")
    assert digests.code_digest.__wrapped__() != before


def test_the_baseline_never_takes_another_models_name():
    config = parse_config({"events": {"path": "/e.csv"}, "models": {"popularity": {"kind": "item_knn"}}})
    models = Job.checked(config, "/out").with_baseline().config.models
    assert (models["popularity"].kind, models["popularity_"].kind) == ("item_knn", "popularity")


def test_a_catalogues_digest_follows_its_values_and_not_its_buffers():
    def digest_of(**columns):
        items = Items("item", pa.table({"id": ["a", "b"], **columns}), 2)
        return digests.catalogue_digest(Catalogue((items,), Vocabulary(), {}, timed=True))

    tags = [["x", "y"], None]
    assert digest_of(tags=tags) == digest_of(tags=pa.chunked_array([pa.array([["z"], *tags]).slice(1)]))
    others = ([["xy"], None], [["x"], ["y"]], [["x", "y"], []], [None, ["x", "y"]])
    assert len({digest_of(tags=cells) for cells in (tags, *others)}) == 5
    assert digest_of(available=[True, False]) != digest_of(available=[False, True])


def _refuse(_):
    raise InputError("events.csv: no column `user`\nknown: id")


def test_an_error_comes_out_of_beam_as_it_went_in():
    with pytest.raises(InputError) as raised, beam.Pipeline(argv=[]) as pipeline:
        pipeline | beam.Create([1]) | beam.Map(_refuse)
    as_text = RuntimeError("".join(traceback.format_exception(raised.value)))  # as from a worker's process
    for error in (raised.value, as_text):
        assert (explain(error).exit_status, str(explain(error))) == (2, "events.csv: no column `user`\nknown: id")
    assert explain(KeyError("unforeseen")) is None


def test_a_full_database_is_a_full_disk(tmp_path):
    with pytest.raises(sqlite3.OperationalError) as raised:
        sqlite3.connect(tmp_path / "db").executescript("PRAGMA max_page_count = 1; CREATE TABLE t (a)")
    assert str(explain(raised.value)).startswith("the disk is full")


def test_an_unforeseen_failure_is_shown_without_the_stack_in_its_text():
    stack = 'Traceback:\n  File "a.py", line 1, in f\n    g()\n\n  File "b.py", line 2, in g\n    h()\n'
    assert str(unforeseen(RuntimeError(f"{stack}\nshapes differ"))).startswith("RuntimeError: shapes differ\n--verbose")
