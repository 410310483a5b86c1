"""`boost`: multiplies the scores of the items that meet a condition by its `boost_percent` over 100."""

import tensorflow as tf

from afra.serving.graph.choices import Choices
from afra.serving.graph.conditions import paired
from afra.serving.graph.control_flow import after, require
from afra.serving.graph.ranking import LAST
from afra.serving.graph.requests import Requests
from afra.serving.graph.rules.rule import Rule, Sources


class Boost(Rule):
    def build(self, sources: Sources) -> None:
        self.conditions = sources.conditions

    def apply(self, scores: tf.Tensor, requests: Requests, choices: Choices) -> tf.Tensor:
        percent = requests.fields["boost_percent"].values
        faults = paired("boost", "boost_percent", requests) | {"`boost_percent` must not be negative": percent < 0}
        percent, steps = after(require(faults), (percent, requests.fields["boost"].places))
        log_factors = tf.maximum(tf.math.log(tf.cast(percent, tf.float32) / 100), LAST)
        parsed = self.conditions.parse("boost", requests)

        def multiply(scores: tf.Tensor, matches: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
            log_factor = tf.math.unsorted_segment_sum(tf.where(chosen, log_factors, 0.0), parsed.request, requests.size)
            return scores + log_factor[:, None] * tf.cast(choices.narrow(matches), tf.float32)

        return self.conditions.fold(parsed, steps, requests, multiply, scores)

    def lifted(self, requests: Requests) -> tf.Tensor:
        return self.conditions.rows_matching_any("boost", requests)
