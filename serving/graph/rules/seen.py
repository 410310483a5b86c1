"""`seen`: the history's items stay in the list (`keep`), are left out (`drop`), or are all that it holds (`only`)."""

import tensorflow as tf

from afra.serving.graph.choices import Choices, keep_only
from afra.serving.graph.control_flow import rarely, require
from afra.serving.graph.fields import code_among
from afra.serving.graph.ranking import INELIGIBLE
from afra.serving.graph.requests import Requests
from afra.serving.graph.rules.negative_actions import rejects
from afra.serving.graph.rules.rule import Rule, Sources


class Seen(Rule):
    def build(self, sources: Sources) -> None:
        self._catalogue, self._default = sources.task.catalogue, sources.task.recommend.seen
        self.by_default = self._default != "keep"

    def apply(self, scores: tf.Tensor, requests: Requests, choices: Choices) -> tf.Tensor:
        rows = requests.history.rows
        if requests.plain:
            return choices.add(scores, rows, INELIGIBLE)  # it gets such requests only under `seen: drop`
        seen = requests.fields.one("seen", self._default)
        require({"`seen` must be keep, drop or only": tf.equal(code_among(seen, ["keep", "drop", "only"]), 0)})
        penalty = tf.where(tf.equal(seen, "drop"), INELIGIBLE, 0.0)
        scores = choices.add(scores, rows, tf.gather(penalty, rows.requests))
        only = tf.equal(seen, "only")

        def buy_again() -> tf.Tensor:
            wanted = rows
            if self._catalogue.negative_actions:
                wanted = rows.holding(tf.where(rejects(requests.history, self._catalogue), -1, rows.values))
            return keep_only(scores, choices.among(wanted) | ~only[:, None])

        return rarely(tf.reduce_any(only), buy_again, scores)

    def lifted(self, requests: Requests) -> tf.Tensor:
        rows = requests.history.rows
        return tf.boolean_mask(rows.values, tf.gather(self.confines(requests), rows.requests))

    def confines(self, requests: Requests) -> tf.Tensor:
        return tf.equal(requests.fields.one("seen", self._default), "only")
