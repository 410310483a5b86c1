"""Versions, drift, digests and failures, each without a pipeline."""

import os
import sqlite3
import traceback
from uuid import uuid4

import apache_beam as beam
import pytest
from upath import UPath

from afra.components.job import Job
from afra.data import digests
from afra.data.drift.check import Counts, Profile, accept, changes, check_drift
from afra.pipeline.cache_keys import cache_keys
from afra.pipeline.failures import explain, unforeseen
from afra.schemas.config.operations import Drift
from afra.schemas.config_file import load_config, parse_config
from afra.schemas.errors import InputError
from afra.schemas.model_card import ModelCard, Training, read_card, write_card
from afra.storage.output import Output
from afra.storage.registry import Origin, keep_evaluated, push, rival, served, write_origin
from tests.pipeline.harness import write_shop


@pytest.fixture(params=["disk", "url", "object store"])
def output(request, tmp_path):
    return Output.at({"disk": tmp_path, "url": f"file://{tmp_path}"}.get(request.param, f"memory://bucket/{uuid4()}"))


def model(output, training, learned_until=5):
    folder = output.work / training
    card = {"entities": ["item"], "context": [], "filters": [], "settings": {}, "training": Training()}
    write_card(folder, ModelCard(name="m", kind="ltr", learned_until=learned_until, **card))
    write_origin(folder, Origin(training))
    (folder / "saved_model.pb").write_text(training)
    return folder


def release(output, training, run="", **card):
    return keep_evaluated(output, "m", model(output, training, **card)), push(output, "m", output.work / training, run)


def delete(version):
    version.fs.rm(version.path, recursive=True)


def test_versions_rise_and_name_their_twins(output):
    numbers = []
    for training in "aba":
        twin, version = release(output, training)
        assert release(output, training) == (twin, version), "the same model is not pushed twice"
        assert (version / "saved_model.pb").read_text() == training
        assert read_card(version).evaluated_version == int(twin.name)
        assert (served(output, "m"), rival(output, "m")) == (version, twin)
        numbers.append(int(version.name))
    assert numbers == sorted(set(numbers))


def test_the_gate_follows_a_roll_back_and_survives_a_lost_twin(output):
    (old_twin, old), (_, new) = release(output, "a"), release(output, "b")
    delete(new)
    assert rival(output, "m") == old_twin
    delete(old_twin)
    assert rival(output, "m") == old
    delete(release(output, "untimed", learned_until=None)[0])
    assert rival(output, "m") is None


def test_a_cut_off_upload_is_not_served_and_the_next_push_clears_it():
    output = Output.at(f"memory://bucket/{uuid4()}")
    _, whole = release(output, "a")
    cut = output.serving("m") / str(int(whole.name) + 100)
    write_origin(cut, Origin("b"))
    assert served(output, "m") == whole
    assert int(release(output, "b")[1].name) > int(cut.name) and not cut.exists()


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
    assert [options.kind for options in models.values()] == ["item_knn", "popularity"]


def counts(events, carts=0.1, unknown=0.0):
    return Counts(events, {"click": events - int(events * carts), "cart": int(events * carts)}, unknown)


USUAL = Profile(counts(30_000), counts(1_000), [None, 1])


@pytest.mark.parametrize(
    ("now", "found"),
    [
        (Profile(counts(15_000, unknown=0.1), counts(200, 0.01, 0.3), [None, 1]), []),
        (Profile(counts(14_999), counts(1_000), [None, 1]), ["events in the log fell from 30,000 to 14,999"]),
        (Profile(counts(30_000), counts(199), [None, 1]), ["events in the test part fell from 1,000 to 199"]),
        (Profile(counts(31_000), counts(1_000, carts=0), [None, 1]), ["`cart` vanished from the test part"]),
        (Profile(counts(30_000, unknown=0.2), counts(1_000), [None, 1]), ["in the log rose from 0% to 20%"]),
        (Profile(counts(31_000), counts(1_000, unknown=0.6), [None, 1]), ["in the test part rose from 0% to 60%"]),
        (Profile(counts(7_000), counts(1_000), [7, 1]), []),
    ],
)
def test_drift(now, found):
    assert all(part in change for part, change in zip(found, changes(Drift(), USUAL, now), strict=True))


def test_a_rare_action_may_be_absent_for_a_day():
    before = Profile(counts(30_000), counts(1_000, carts=0.005), [None, 1])
    assert not list(changes(Drift(), before, Profile(counts(30_000), counts(1_000, carts=0), [None, 1])))


def test_an_accepted_change_is_the_new_usual(output):
    small = Profile(counts(3_000), counts(1_000), [None, 1])
    accept(output, USUAL)
    with pytest.raises(InputError, match=r"drift\.accept"):
        check_drift(Drift(), output, small)
    check_drift(Drift(accept=True), output, small)
    check_drift(Drift(), output, small)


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
