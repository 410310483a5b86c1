"""Training and serving give the same scores, and nothing that is fitted sees what is held out."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from upath import UPath

from afra.models.features import training_data
from afra.models.features.interaction_stats import InteractionStats
from afra.models.features.training_data import TrainingData
from afra.models.layers.weights import named_weights
from afra.models.learner import Runtime, Task
from afra.models.objectives.shared_softmax import shared_scores
from afra.models.training import trainer
from afra.models.training.neural_learner import every_event
from afra.models.training.progress import Progress
from afra.models.training.state_files import STATE, read_state, write_state
from afra.models.training.validation import hold_out
from afra.schemas.sequences import DAY, Part, Sequences
from afra.serving.client.recommender import Recommender
from afra.serving.client.request_builder import RequestWriter
from afra.serving.graph.export import export_model
from tests.builders import START, config_for, small_shop, write_dataset
from tests.models.test_parts import task_and_log

TINY = {"kind": "afra", "width": 16, "layers": 2, "length": 8, "max_steps": 1}


@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ({"pooling": True, "cosine_scale": 5, "day_of_week": True}, "keep"),
        ({"pooling": False, "cosine_scale": 0}, "drop"),
    ],
)
def test_the_export_gives_the_scores_of_training(tmp_path, options, seen):
    """With random weights, so that every input and term counts."""
    (shop, log), root, rng = small_shop(users=60), UPath(tmp_path), np.random.default_rng(0)
    log = replace(log, part=0 * log.part)
    dataset, config = write_dataset(root / "data", shop, log), config_for(shop, {"m": TINY | options}, seen=seen)
    trainer.train(config, "m", dataset, root / "model")
    learner = trainer.restore(config, shop, root / "model")
    for weight in named_weights(learner.network).values():
        weight.assign(rng.normal(0, 0.2, weight.shape))
    write_state(root / "model" / STATE, learner.whole_state())
    export_model(config, "m", shop, root / "model", root / "model")

    chunk = next(trainer.read_task(config, "m", dataset, shop, Part.TRAIN)[1].chunks())
    cases = np.flatnonzero(chunk.target & (chunk.time >= START + 9 * DAY))
    cases = cases[np.argsort(chunk.position[cases], kind="stable")]
    [batch] = learner.validation_batches(chunk, cases)
    scores = learner.network.score(tf.nest.map_structure(tf.constant, batch), 1, training=False)
    others = [shared_scores(*scores.shared(seen == "drop", False)), *scores.of_history()]
    in_training = tf.nn.softmax(tf.concat([scores.of_true(), *others], 1))[:, 0].numpy()

    model, trained_on = Recommender(root / "model"), shop.target.ids.take(batch.negatives.item[:-1] - 1).to_pylist()
    only_those = model.encode({"candidates": trained_on})
    classes, served = model.run([each + only_those for each in RequestWriter(shop).requests(log, cases, k=40)])
    is_true = classes == np.array([f"o{row}".encode() for row in log.item[cases]])[:, None]
    listed = is_true.any(1)  # a repeat is not, with `seen: drop`
    assert listed.sum() > 15
    np.testing.assert_allclose(served[is_true], in_training[listed], rtol=0.01)


def test_validation_users_are_in_no_count_until_they_have_served():
    shop, events = small_shop()
    task, data = task_and_log(shop, events)
    validation = hold_out(data, task, 8_000)
    held_targets = validation.is_held_out & validation.chunk.target
    assert held_targets.sum() > 50
    in_validation = np.bincount(validation.chunk.item[held_targets], minlength=shop.size)
    assert (validation.task.stats.targets + in_validation).tolist() == task.stats.targets.tolist()
    assert not set(validation.users.to_pylist()) & set(next(validation.rest.chunks()).users.to_pylist())


def test_a_log_of_several_chunks_is_counted_and_trained_on_whole(monkeypatch):
    shop, events = small_shop()
    whole_task, _ = task_and_log(shop, events)
    monkeypatch.setattr(training_data, "CHUNK_EVENTS", 500)
    blocks = [events.where(events.user // 30 == block) for block in range(10)]
    data = TrainingData(lambda _: iter(blocks), shop, None, Part.TRAIN)
    assert len(list(data.chunks())) == 4
    config = config_for(shop, {"m": TINY | {"target_action": False}})
    task = Task(shop, config.recommend, config.models["m"], InteractionStats.measure(data, shop))
    for name in ("events", "targets", "first_time", "users", "last_time"):
        np.testing.assert_array_equal(getattr(task.stats, name), getattr(whole_task.stats, name))
    learner, predicted = trainer.learner_class(task.options)(task, None, Runtime()), np.zeros(shop.size, int)
    for batch in learner.passes(data, every_event, np.random.default_rng(0)):
        predicted += np.bincount(batch.targets.item, minlength=shop.size)
        if predicted.sum() >= task.stats.targets.sum():
            break
    assert predicted.tolist() == task.stats.targets.tolist()


def test_with_leave_last_neither_test_nor_validation_events_are_trained_on(tmp_path):
    """One step is too few for validation to choose anything, so other held-out events must give the same model."""
    (shop, log), states = small_shop(), []
    log = replace(log, part=np.tile(np.int8([0, 0, 0, 0, 0, 0, 1, 2]), 300))
    for name, events in {"one": log, "other": replace(log, item=np.where(log.part > 0, 3, log.item))}.items():
        config = config_for(shop, {"m": TINY})
        trainer.train(config, "m", write_dataset(tmp_path / name, shop, events), UPath(tmp_path / name / "model"))
        states.append(read_state(UPath(tmp_path / name / "model" / STATE)))
    assert states[0]["usage/events"].sum() == 300 * 6
    for name in states[0]:
        np.testing.assert_array_equal(states[0][name], states[1][name], name)


def test_scripted_events_teach_nothing():
    shop, events = small_shop()
    crawl = replace(
        events, users=pa.array([f"bot{n}" for n in range(300)]), item=0 * events.item, scripted=~events.scripted
    )
    with_crawl, without = (task_and_log(shop, log)[0].stats for log in (Sequences.join([events, crawl]), events))
    assert with_crawl.events.tolist() == without.events.tolist()


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short", b"not an archive"])
def test_a_damaged_checkpoint_is_discarded(tmp_path, content):
    (tmp_path / "checkpoint.npz").write_bytes(content)
    assert Progress("m", None, UPath(tmp_path)).checkpoint() is None


def test_a_warm_start_needs_the_same_rules_and_columns(tmp_path):
    (shop, log), root = small_shop(), UPath(tmp_path)
    models = {"m": TINY | {"warm_start": True}}
    trainer.train(config_for(shop, models), "m", write_dataset(root / "data", shop, log), root / "old")
    outfits, articles = shop.entities
    with_fewer_columns = replace(
        shop, entities=(outfits, replace(articles, table=articles.table.drop(["numeric:price"])))
    )

    def starts_warm(shop, **recommend):
        task, _ = trainer.read_task(
            config_for(shop, models, **recommend), "m", write_dataset(root / "data", shop, log), shop, Part.TRAIN
        )
        return trainer._warm_learner(task, Runtime(), [root / "old"]) is not None

    assert starts_warm(shop) and starts_warm(shop, half_life_days=7)
    assert not starts_warm(shop, seen="drop")
    assert not starts_warm(shop, actions=["like"])
    assert not starts_warm(with_fewer_columns)
