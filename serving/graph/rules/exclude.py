"""The items of `exclude` and of `cart` are never listed."""

import tensorflow as tf

from afra.serving.graph.choices import Choices
from afra.serving.graph.ranking import INELIGIBLE
from afra.serving.graph.requests import Requests
from afra.serving.graph.rules.rule import Rule, no_rows


class Exclude(Rule):
    def apply(self, scores: tf.Tensor, requests: Requests, choices: Choices) -> tf.Tensor:
        scores = choices.add(scores, requests.rows("exclude"), INELIGIBLE)
        return choices.add(scores, requests.rows("cart"), INELIGIBLE)

    def lifted(self, requests: Requests) -> tf.Tensor:
        return no_rows()
