"""`weight_by`: multiplies each score by a numeric column, so that the list ranks by expected revenue or margin."""

import numpy as np
import tensorflow as tf

from afra.models.scorer import frozen
from afra.serving.graph.choices import Choices
from afra.serving.graph.control_flow import require
from afra.serving.graph.fields import code_among
from afra.serving.graph.ranking import LAST
from afra.serving.graph.requests import Requests
from afra.serving.graph.rules.rule import Rule, Sources


class WeightBy(Rule):
    """An item whose value is missing, zero or negative is expected to earn nothing, and comes last."""

    def build(self, sources: Sources) -> None:
        target = sources.task.catalogue.target
        self._columns = (*target.columns("numeric"), *target.columns("number"))
        weights = np.array([np.ones(len(target)), *map(target.numeric, self._columns)], np.float64)  # row 0: no column
        earns = np.isfinite(weights) & (weights > 0)
        self.log_weights = frozen(np.log(weights, out=np.full_like(weights, LAST), where=earns))

    def apply(self, scores: tf.Tensor, requests: Requests, choices: Choices) -> tf.Tensor:
        column = code_among(requests.fields.one("weight_by", ""), self._columns)
        unknown = tf.equal(column, 0) & (requests.fields.lengths("weight_by") > 0)
        require({f"`weight_by` takes a numeric column; known: {', '.join(self._columns) or 'none'}": unknown})
        log_weights = choices.take(tf.gather(self.log_weights, column), LAST)
        return scores + tf.cast(column > 0, tf.float32)[:, None] * log_weights
