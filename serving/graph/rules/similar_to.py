"""`similar_to`: lifts the items whose vectors point the way the anchor's does, and leaves the anchor out."""

import re

import numpy as np
import tensorflow as tf

from afra.models.scorer import frozen
from afra.serving.graph.choices import Choices
from afra.serving.graph.fields import Listed
from afra.serving.graph.ranking import INELIGIBLE
from afra.serving.graph.requests import Requests
from afra.serving.graph.rules.rule import Rule, Sources

STRENGTH = 8.0  # log-score per unit of cosine


class SimilarTo(Rule):
    """A category dominates its items' vectors. So when a request filters on the category, as in "a table for this
    sofa", each category's mean is taken out first, which leaves style, price and the like to match."""

    def build(self, sources: Sources) -> None:
        target, self._category = sources.task.catalogue.target, sources.task.recommend.category
        self.vectors = sources.scorer.vectors
        if self._category:
            codes = target.first_codes(self._category) + 1
            none = codes.max() + 1  # the category of every other entity's items, whose mean is 0
            vectors = tf.cast(self.vectors[1 : len(target) + 1], tf.float32)
            self.means = frozen(tf.math.unsorted_segment_mean(vectors, codes, none + 1).numpy())
            after_target = self.vectors.shape[0] - len(target) - 1
            self.categories = frozen(np.pad(codes, (1, after_target), constant_values=none), tf.int32)

    def asked(self, requests: Requests) -> tf.Tensor:
        return requests.fields.given("similar_to")

    def apply(self, scores: tf.Tensor, requests: Requests, choices: Choices) -> tf.Tensor:
        anchor, numbers = requests.anchor, choices.rows(tf.range(choices.scored)) + 1

        def cosines(centred: bool) -> tf.Tensor:
            sides = []
            for items in (anchor, numbers):
                vectors = tf.cast(tf.gather(self.vectors, items), tf.float32)
                if centred:
                    vectors -= tf.gather(self.means, tf.gather(self.categories, items))
                sides.append(tf.math.l2_normalize(vectors, 1))
            return tf.matmul(*sides, transpose_b=True)

        cosine = cosines(False)
        if self._category:
            across, plain = self._filters_on_category(requests), cosine
            cosine = tf.cond(
                tf.reduce_any(across), lambda: tf.where(across[:, None], cosines(True), plain), lambda: plain
            )
        scores += choices.with_new_items(STRENGTH * tf.cast(anchor > 0, tf.float32)[:, None] * cosine, 0.0)

        ids = Listed(requests.fields.one("similar_to", ""), tf.range(requests.size + 1))
        rows = requests.items.rows(ids, anchor, requests.new_ids, requests.anchor_entity)
        return choices.add(scores, ids.holding(rows), INELIGIBLE)

    def _filters_on_category(self, requests: Requests) -> tf.Tensor:
        """[batch]"""
        filters = requests.fields["filter"]
        on_category = tf.strings.regex_full_match(filters.values, f"(?s){re.escape(str(self._category))}!?=.*")
        return tf.reduce_any(filters.holding(on_category).padded(), 1)
