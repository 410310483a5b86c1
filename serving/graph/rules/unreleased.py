"""An item is not listed before its `created` time."""

import tensorflow as tf

from afra.models.scorer import frozen
from afra.schemas.catalogue import NO_TIME
from afra.serving.graph.choices import Choices, keep_only
from afra.serving.graph.requests import Requests
from afra.serving.graph.rules.rule import Rule, Sources, no_rows


class Unreleased(Rule):
    by_default = True

    def build(self, sources: Sources) -> None:
        target = sources.task.catalogue.target
        self.applies = target.has("created")
        self.created, self._latest = frozen(target.created, tf.int64), int(target.created.max())

    def asked(self, requests: Requests) -> tf.Tensor:
        return tf.reduce_any(requests.now < self._latest)

    def apply(self, scores: tf.Tensor, requests: Requests, choices: Choices) -> tf.Tensor:
        return keep_only(scores, choices.take(self.created, NO_TIME) <= requests.now[:, None])

    def lifted(self, requests: Requests) -> tf.Tensor:
        return no_rows()
