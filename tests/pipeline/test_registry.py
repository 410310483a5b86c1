"""Versions, withdrawals and pruning, on folders that hold no real model."""

from uuid import uuid4

import pytest

from afra.schemas.model_card import read_card, versions
from afra.storage.output import Output, copy, remove
from afra.storage.pruning import prune
from afra.storage.registry import add_refreshed, evaluated_version, read_origin, served, withdraw
from afra.storage.trainings import pushed_trainings
from tests.pipeline.stand_ins import model, release


@pytest.fixture(params=["disk", "url", "object store"])
def output(request, tmp_path):
    return Output.at({"disk": tmp_path, "url": f"file://{tmp_path}"}.get(request.param, f"memory://bucket/{uuid4()}"))


def refresh(output, version):
    copy(version, output.work / "refreshed")
    return add_refreshed(output.work / "refreshed", version)


def names(folder):
    return [read_origin(version).training for version in versions(folder)]


def test_versions_rise_and_name_what_they_were_when_evaluated(output):
    numbers = []
    for training in "aba":
        evaluated, version = release(output, training)
        assert release(output, training) == (evaluated, version), "the same model is not pushed twice"
        assert (version / "saved_model.pb").read_text() == training
        assert read_card(version).evaluated_version == int(evaluated.name)
        assert (served(output, "m"), evaluated_version(output, version)) == (version, evaluated)
        assert read_origin(version).gate_value == 0.25
        numbers.append(int(version.name))
    assert numbers == sorted(set(numbers))
    remove(evaluated)
    assert evaluated_version(output, version) is None


def test_a_refresh_stays_below_what_was_pushed_meanwhile(output, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1_000)
    _, yesterday = release(output, "a")
    monkeypatch.setattr("time.time", lambda: 90_000)
    _, today = release(output, "b")
    assert refresh(output, yesterday).name == str(int(yesterday.name) + 1)
    assert served(output, "m") == today


def test_a_withdrawn_training_is_not_pushed_again_nor_one_on_the_same_events(output):
    _, good = release(output, "a")
    _, bad = release(output, "b")
    withdraw(output, "m", read_origin(bad))
    remove(bad)
    assert release(output, "b")[1] is None and release(output, "b again")[1] is None
    assert served(output, "m") == good
    assert release(output, "c")[1] == served(output, "m")


def test_pruning_keeps_each_recent_trainings_last_version_and_all_that_is_not_afras(output):
    foreign = [output.serving("m") / "7" / "saved_model.pb", output.evaluated("m") / "notes.txt"]
    for file in foreign:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("the team's own")
    for training in "abcde":
        _, version = release(output, training)
        for _ in range(3):
            version = refresh(output, version)
        if training in "cd":
            withdraw(output, "m", read_origin(version))
        prune(output, ["m"], trainings=2)
    assert names(output.serving("m")) == ["", "b", "d", "e", "e"], "withdrawn ones take no place from b"
    assert served(output, "m") == version
    assert names(output.evaluated("m")) == ["b", "d", "e"]
    assert [training.origin.training for training in pushed_trainings(output, "m")] == ["e", "d", "b"]
    assert all(file.read_text() == "the team's own" for file in foreign)


def test_an_unfinished_version_is_not_served_and_goes_once_nobody_can_be_uploading_it(output, monkeypatch):
    _, whole = release(output, "a")
    cut = output.serving("m") / str(int(whole.name) + 100)
    copy(model(output, "b"), cut)
    (cut / "saved_model.pb").write_text("")
    prune(output, ["m"], trainings=2)
    assert served(output, "m") == whole and cut.exists()
    assert int(release(output, "b")[1].name) > int(cut.name)
    monkeypatch.setattr("time.time", lambda: int(cut.name) + 7_200)
    prune(output, ["m"], trainings=2)
    assert not cut.exists()
