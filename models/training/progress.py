"""What a training run leaves behind as it goes: log lines, TensorBoard scalars and a checkpoint."""

import logging
import time
from collections.abc import Callable

import tensorflow as tf
from upath import UPath

from afra.models.features.keys import State
from afra.models.training.state_files import read_state, write_state
from afra.schemas.errors import InputError
from afra.schemas.model_card import CurvePoint
from afra.storage.memory import trim_heap

LOG_SECONDS = 10
CHECKPOINT_SECONDS = 30
CHECKPOINT_SHARE = 0.01  # of the time, at most

logger = logging.getLogger(__name__)


class Progress:
    def __init__(self, name: str, log_dir: UPath | None, checkpoint_dir: UPath | None) -> None:
        self._name, self._file = name, checkpoint_dir / "checkpoint.npz" if checkpoint_dir else None
        self._writer = tf.summary.create_file_writer(str(log_dir)) if log_dir else tf.summary.create_noop_writer()
        self._next_log = self._next_checkpoint = 0.0

    def checkpoint(self) -> State | None:
        if not (self._file and self._file.exists()):
            return None
        try:
            state = read_state(self._file)
        except InputError:
            logger.warning("%s: its checkpoint is damaged, so training starts afresh", self._name)
            return None
        logger.info("%s: resuming from its checkpoint", self._name)
        return state

    def report(self, point: CurvePoint, checkpoint: Callable[[], State]) -> None:
        trim_heap()
        with self._writer.as_default(step=point.step):
            tf.summary.scalar("loss", point.loss)
            if point.validation is not None:
                tf.summary.scalar("validation_ndcg", point.validation)
        self._writer.flush()
        if time.monotonic() >= self._next_log:
            self._next_log = time.monotonic() + LOG_SECONDS
            score = "" if point.validation is None else f", validation NDCG {point.validation:.4f}"
            logger.info("%s: step %d, %.0f s, loss %.3f%s", self._name, point.step, point.seconds, point.loss, score)
        if self._file and (started := time.monotonic()) >= self._next_checkpoint:
            write_state(self._file, checkpoint())
            self._next_checkpoint = started + max(CHECKPOINT_SECONDS, (time.monotonic() - started) / CHECKPOINT_SHARE)
