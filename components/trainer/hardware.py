"""Picks the tf.distribute strategy and the precision for the machine that the trainer finds itself on."""

import ctypes
import json
import os
import sys
from functools import cache

import tensorflow as tf

from afra.models.learner import Harness

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def harness_here() -> Harness:
    strategy = _strategy()
    gpus = tf.config.list_physical_devices("GPU")
    tpu = isinstance(strategy, tf.distribute.TPUStrategy)
    # bfloat16 has float32's range, so the loss needs no scaling. GPUs have it from compute capability 8.
    details = (tf.config.experimental.get_device_details(gpu) for gpu in gpus)
    half = tpu or (bool(gpus) and all(found.get("compute_capability", (0,)) >= (8,) for found in details))
    return Harness(strategy, compiled=tpu or bool(gpus), half_precision=half)


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    return not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy) or strategy.extended.should_checkpoint


@cache
def _strategy() -> tf.distribute.Strategy:
    if sys.platform == "linux":
        # By default malloc hands each step's large blocks back to the system, and the next step faults them in again.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**25)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**29)
    if os.environ.get("TPU_NAME") or tf.config.list_physical_devices("TPU"):
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(os.environ.get("TPU_NAME", "local"))
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)
    if sum(map(len, json.loads(os.environ.get("TF_CONFIG", "{}")).get("cluster", {}).values())) > 1:
        return tf.distribute.MultiWorkerMirroredStrategy()
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else tf.distribute.get_strategy()
