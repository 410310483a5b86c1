"""`candidates`: only these items are eligible, and none if the list is there but empty."""

import tensorflow as tf

from afra.serving.graph.choices import Choices, keep_only
from afra.serving.graph.requests import Requests
from afra.serving.graph.rules.rule import Rule

# Parsing gives no values both for an empty field and for a missing one, so the key is sought in the request's bytes:
# the tag of a key, its length of 10, the name, and the tag of its value.
_KEY = r"\x0a\x0acandidates\x12"


class Candidates(Rule):
    def asked(self, requests: Requests) -> tf.Tensor:
        return tf.reduce_any(self.confines(requests))

    def apply(self, scores: tf.Tensor, requests: Requests, choices: Choices) -> tf.Tensor:
        return keep_only(scores, choices.among(requests.rows("candidates")) | ~self.confines(requests)[:, None])

    def lifted(self, requests: Requests) -> tf.Tensor:
        return requests.rows("candidates").values

    def confines(self, requests: Requests) -> tf.Tensor:
        without_key = tf.strings.regex_replace(requests.serialized, _KEY, "", replace_global=False)
        return tf.strings.length(without_key) < tf.strings.length(requests.serialized)
