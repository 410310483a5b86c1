"""The compiled step that a GPU or a TPU runs, on the CPU."""

import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
import tensorflow as tf

from afra.models.features.interaction_stats import InteractionStats
from afra.models.features.training_data import TrainingData
from afra.models.learner import Runtime, Task
from afra.models.training.neural_learner import every_event
from afra.models.training.train_step import whole_ndcg
from afra.models.training.trainer import learner_class
from afra.schemas.sequences import Part
from tests.builders import catalogue, config_for, items, sequences, small_shop

TINY = {"kind": "afra", "width": 16, "layers": 1, "length": 8, "live": False}
EXACT = {"dropout": 0, "id_dropout": 0}


def learner_for(options, runtime, shop, events, **recommend):
    config = config_for(shop, {"m": options}, **recommend)
    data = TrainingData(lambda _: iter([events]), shop, None, Part.TRAIN)
    task = Task(shop, config.recommend, config.models["m"], InteractionStats.measure(data, shop))
    learner = learner_class(task.options)(task, None, runtime)
    learner.count(data, task)
    return learner, data


@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ({**TINY, **EXACT}, "keep"),
        ({**TINY, **EXACT, "loss": "sampled_softmax", "negatives": 512}, "drop"),
        ({**TINY, **EXACT, "kind": "afra_paper"}, "keep"),
        ({"kind": "ltr", "recency": True}, "keep"),
    ],
    ids=["afra", "sampled", "afra_paper", "ltr"],
)
def test_padding_and_xla_change_neither_the_loss_nor_its_gradient(options, seen):
    found = []
    for compiled in (False, True):
        learner, data = learner_for(options, Runtime(compiled=compiled), *small_shop(users=120), seen=seen)
        batch, network = next(learner.passes(data, every_event, np.random.default_rng(0))), learner.network

        @tf.function(jit_compile=compiled, autograph=False)
        def loss_and_norm(batch, network=network):
            with tf.GradientTape() as tape:
                loss = network.loss(batch)
            gradients = tape.gradient(loss, network.trainable_weights, unconnected_gradients="zero")
            return tf.stack([loss, tf.linalg.global_norm(list(map(tf.convert_to_tensor, gradients)))])

        found.append(loss_and_norm(batch).numpy())
    assert found[1] == pytest.approx(found[0], rel=2e-3)


def ring(share, users=1_500):
    """Customers walk round a ring of items, of which a share are targets."""
    rng = np.random.default_rng(0)
    walked = (rng.integers(0, 30, (users, 1)) + np.arange(20)).ravel() % 30
    return catalogue(items("item", list(map(str, range(30))))), sequences(
        [20] * users, walked, target=rng.random(len(walked)) < share
    )


@pytest.mark.parametrize("share", [1.0, 0.05])
def test_the_compiled_path_has_even_steps_of_one_shape_and_learns_as_well(share):
    options, quality = {**TINY, "max_steps": 96, "targets_per_step": 256, "transitions": False, "own_items": False}, []
    for compiled in (False, True):
        learner, data = learner_for(options, Runtime(compiled=compiled), *ring(share))
        learner.fit(data)
        chunk = next(data.chunks())
        [cases] = learner.validation_batches(chunk, np.flatnonzero(chunk.position > 0)[:500])
        quality.append(whole_ndcg(learner.network.ranks(tf.nest.map_structure(tf.constant, cases)).numpy()))
    assert quality[1] > 0.97 * quality[0] > 0.8

    batches = list(islice(learner.passes(data, every_event, np.random.default_rng(0)), 30))
    assert len({str([array.shape for array in tf.nest.flatten(batch)]) for batch in batches}) == 1
    targets = np.array([np.count_nonzero(batch.targets.weight) for batch in batches])
    assert targets.min() > 0.85 * targets.mean() > 0.7 * 256


TPU = """
import numpy as np, tensorflow as tf
from unittest import mock
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
from afra.models.learner import Runtime
from afra.models.training.train_step import TrainStep
from tests.models.test_accelerator_path import TINY, every_event, learner_for, small_shop

cores = [mock.Mock(device_type="TPU") for _ in range(2)]
for number, core in enumerate(cores):
    core.name = f"/job:localhost/replica:0/task:0/device:TPU:{number}"
resolver = mock.Mock(task_type="worker", task_id=0)
system = mock.Mock(devices=cores, num_cores=2, num_hosts=1, num_of_cores_per_host=2)
resolver.get_tpu_system_metadata.return_value = system
tf.config.set_soft_device_placement(True)  # so that the cores' variables lie on the CPU
strategy = tf.distribute.TPUStrategy(resolver)
runtime = Runtime(strategy, compiled=True, half_scores=True, half_layers=True)
for options in (TINY, {"kind": "ltr"}):
    learner, data = learner_for(options, runtime, *small_shop(users=120))
    step = TrainStep(learner.network, 0.1, runtime)
    step.steps_per_call = 1
    fed = step.feed(learner.streams(data, every_event), 0.0)
    graph = tf.function(step.distributed_steps).get_concrete_function(*fed, tf.constant(0.1)).graph.as_graph_def()
    operations = {node.op for nodes in (graph.node, *(f.node_def for f in graph.library.function)) for node in nodes}
    assert {"TPUReplicateMetadata", "CrossReplicaSum", "ResourceApplyAdam"} <= operations, operations
    assert not {"Unique", "Where", "RaggedRange", "SparseTensorDenseMatMul"} & operations, "their shapes vary"
    step._average.get_concrete_function(tf.constant(0.1))
"""


def test_both_networks_are_traced_under_a_tpu_strategy():
    ended = subprocess.run([sys.executable, "-c", TPU], capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr[-3_000:]
