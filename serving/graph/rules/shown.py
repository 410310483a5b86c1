"""`shown`: lowers an item for each time that the customer passed it over.

This is impression discounting (Lee et al., "Modeling impression discounting in large-scale recommender systems", 2014).
"""

import math

import tensorflow as tf

from afra.serving.graph.choices import Choices
from afra.serving.graph.requests import Requests
from afra.serving.graph.rules.rule import Rule, no_rows

FACTOR = 0.5  # on an item's probability, for each time that it was shown


class Shown(Rule):
    def apply(self, scores: tf.Tensor, requests: Requests, choices: Choices) -> tf.Tensor:
        return choices.add(scores, requests.rows("shown"), math.log(FACTOR))

    def lifted(self, requests: Requests) -> tf.Tensor:
        return no_rows()
