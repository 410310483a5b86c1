"""`candidates`: only these items are eligible, and none if the list is there but empty."""

import tensorflow as tf

from afra.serving.graph.choices import Choices, keep_only
from afra.serving.graph.requests import Requests
from afra.serving.graph.rules.rule import Rule


class Candidates(Rule):
    def asked(self, requests: Requests) -> tf.Tensor:
        return tf.reduce_any(self.confines(requests))

    def apply(self, scores: tf.Tensor, requests: Requests, choices: Choices) -> tf.Tensor:
        return keep_only(scores, choices.among(requests.rows("candidates")) | ~self.confines(requests)[:, None])

    def lifted(self, requests: Requests) -> tf.Tensor:
        return requests.rows("candidates").values

    def confines(self, requests: Requests) -> tf.Tensor:
        return requests.has_candidates
