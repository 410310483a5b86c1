"""`half_life_days`: halves an item's score for every so many days of its age."""

import math

import tensorflow as tf

from afra.models.scorer import frozen
from afra.schemas.request import LATEST_TIME
from afra.schemas.sequences import DAY
from afra.serving.graph.choices import Choices
from afra.serving.graph.control_flow import require
from afra.serving.graph.requests import Requests
from afra.serving.graph.rules.rule import Rule, Sources


class HalfLife(Rule):
    def build(self, sources: Sources) -> None:
        task, release_times = sources.task, sources.release_times
        self.release_times = None if release_times is None else frozen(release_times, tf.int64)
        self._default = task.options.half_life_days or task.recommend.half_life_days or 0
        self.by_default = self._default > 0

    def asked(self, requests: Requests) -> tf.Tensor:
        days = requests.fields.one("half_life_days", self._default)
        return tf.reduce_any(days < 0 if self.release_times is None else tf.not_equal(days, 0))

    def apply(self, scores: tf.Tensor, requests: Requests, choices: Choices) -> tf.Tensor:
        days = requests.fields.one("half_life_days", self._default)
        require({"`half_life_days` must not be negative": days < 0})
        if self.release_times is None:
            return scores
        age = tf.nn.relu(requests.now[:, None] - choices.take(self.release_times, LATEST_TIME))  # 0 for a new item
        per_second = tf.math.divide_no_nan(math.log(0.5) / DAY, tf.cast(days, tf.float32))
        return scores + per_second[:, None] * tf.cast(age, tf.float32)
