"""The trainer as a whole: repeatable, blind to the test period, and the same on any hardware."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from upath import UPath

from afra.models.training.state_files import STATE, read_state
from afra.models.training.trainer import train
from afra.schemas.errors import AfraError
from afra.schemas.sequences import DAY, Part
from tests.builders import START, config_for, small_shop, write_dataset
from tests.training import Unexported

TINY = {"kind": "afra", "width": 16, "layers": 1, "length": 8, "max_steps": 60}


def fit(folder, options, log=None, **keywords):
    shop, usual = small_shop()
    dataset = write_dataset(folder / "data", shop, log or usual)
    return train(config_for(shop, {"m": options}), "m", dataset, UPath(folder / "model"), **keywords)


def style_share(folder):
    """The probability on the customer's planted style: a quarter by chance, 1 at best."""
    requests = [{"item_id": [f"a{n}", f"o{n + 4}"], "entity": ["article", "outfit"], "k": 40} for n in range(4)]
    shop = small_shop()[0]
    lists = Unexported(config_for(shop, {"m": TINY}), shop, UPath(folder / "model")).recommend(requests)
    return np.mean([sum(score for item, score in found if int(item[1:]) % 4 == n) for n, found in enumerate(lists)])


def test_the_seed_and_steps_fix_the_model_and_test_events_do_not_touch_it(tmp_path):
    log = small_shop()[1]
    other_test = replace(log, item=np.where(log.part == Part.TEST, 3, log.item).astype(np.int32))
    fit(tmp_path / "first", TINY)
    fit(tmp_path / "second", TINY, other_test)
    first, second = (read_state(UPath(tmp_path / name / "model" / STATE)) for name in ("first", "second"))
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], name)


def test_a_small_log_stops_by_itself(tmp_path):
    training = fit(tmp_path, {**TINY, "max_steps": 3_000}).training
    assert training.stopped_because == "validation stopped improving"
    assert training.steps < 1_500
    assert style_share(tmp_path) > 0.6


def test_a_diverging_loss_is_named(tmp_path):
    with pytest.raises(AfraError, match=r"diverged.*learning_rate"):
        fit(tmp_path, {**TINY, "learning_rate": 1e12})
    assert not (tmp_path / "model").exists()


def test_a_warm_start_keeps_what_was_learned_and_never_from_a_model_that_saw_the_test(tmp_path):
    log, options = small_shop()[1], {**TINY, "warm_start": True}
    yesterday = replace(log, part=np.where(log.time >= START + 8 * DAY, Part.TEST, Part.TRAIN).astype(np.int8))
    fit(tmp_path / "old", options, yesterday)
    card = fit(tmp_path / "warm", {**options, "max_steps": 3}, warm_from=[UPath(tmp_path / "old/model")])
    assert card.training.warm_started
    assert style_share(tmp_path / "warm") > 0.9 * style_share(tmp_path / "old") > 0.5
    card = fit(tmp_path / "cold", {**options, "max_steps": 3}, yesterday, warm_from=[UPath(tmp_path / "warm/model")])
    assert not card.training.warm_started


WORKER = """
import json, pathlib, sys
import tensorflow as tf
devices = [tf.config.LogicalDeviceConfiguration()] * int(sys.argv[2])
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], devices)
from afra.models.training.hardware import detect_runtime
assert detect_runtime().strategy.num_replicas_in_sync == 2
from tests.models.test_training import fit
for kind, options in json.loads(sys.argv[3]).items():
    fit(pathlib.Path(sys.argv[1]) / kind, options)
"""
BOTH = {"afra": TINY, "ltr": {"kind": "ltr", "max_steps": 60}}


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory):
    root = tmp_path_factory.mktemp("single")
    for kind, options in BOTH.items():
        fit(root / kind, options)
    return {kind: style_share(root / kind) for kind in BOTH}


def start(folder, devices, **environment):
    command = [sys.executable, "-c", WORKER, str(folder), str(devices), json.dumps(BOTH)]
    return subprocess.Popen(command, env={**os.environ, **environment})


def finish(*processes):
    try:
        assert [process.wait(240) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()


def test_two_devices_reach_the_quality_of_one(tmp_path, on_one_device):
    finish(start(tmp_path, 2))
    for kind, share in on_one_device.items():
        assert style_share(tmp_path / kind) > 0.95 * share > 0.5


def test_two_workers_reach_the_quality_of_one_and_only_the_chief_exports(tmp_path, on_one_device):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    tasks = ({"cluster": cluster, "task": {"type": "worker", "index": index}} for index in range(2))
    finish(*(start(tmp_path / str(task["task"]["index"]), 1, TF_CONFIG=json.dumps(task)) for task in tasks))
    for kind, share in on_one_device.items():
        assert style_share(tmp_path / "0" / kind) > 0.95 * share > 0.5
        assert not (tmp_path / "1" / kind / "model").exists()
