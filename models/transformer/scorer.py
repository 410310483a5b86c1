"""The transformer as it serves: the same encoder, with every item's embedding worked out beforehand."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from afra.models.learner import Task
from afra.models.retrieval.ivf_index import Shortlist
from afra.models.retrieval.neighbours import Neighbours
from afra.models.scorer import LARGE_CATALOGUE, CandidateSet, Queries, Scorer, frozen
from afra.models.transformer.age_curve import SLOT, by_age
from afra.models.transformer.events import WEEK, Events
from afra.models.transformer.network import INPUT_SCALE, TransformerNetwork
from afra.models.transformer.pointer import MATCH_SHARE
from afra.models.transformer.prior import Prior
from afra.models.transformer.settings import Settings
from afra.models.transformer.votes import votes


class _Asked(NamedTuple):
    query: tf.Tensor  # [batch, width]
    history: tf.Tensor  # [batch, events] item numbers
    repeats: tuple[tf.Tensor, tf.Tensor] | None  # the history's distinct items, among zeros, and their scores
    now: tf.Tensor


class TransformerScorer(Scorer):
    def __init__(
        self,
        network: TransformerNetwork,
        settings: Settings,
        task: Task,
        outputs: np.ndarray,
        prior: Prior,
        successions: Neighbours | None,
    ) -> None:
        """`outputs` are the recommendable items' embeddings."""
        super().__init__()
        self.window, self.encoder, self._succession_weight = (
            settings.length,
            network.encoder,
            settings.succession_weight,
        )
        self.vectors = frozen(network.input_table(np.arange(task.catalogue.size)), tf.float16)
        popularity, born = task.of_targets(prior.popularity), task.of_targets(prior.born)
        self.outputs, self.popularity = frozen(outputs), frozen(popularity)
        self.age_curve = (frozen(prior.curve), frozen(born, tf.int32)) if settings.age_curve else None
        self.successions = successions and (frozen(successions.items, tf.int32), frozen(successions.strengths))
        self.index, available = None, task.catalogue.target.available
        if available.sum() > LARGE_CATALOGUE:
            today = np.maximum(task.stats.last_time // SLOT, born).astype(np.int32)  # or the day that it comes out
            self.index = Shortlist(outputs, popularity + by_age(prior.curve, today, born).numpy(), available)

    def shortlist(self, encoded: _Asked) -> tf.Tensor | None:
        if self.index is None:
            return None
        history = encoded.history[0]
        if self.successions:
            history = tf.concat([history, votes(*self.successions, history[None])[0][0]], 0)
        own = tf.where(history <= self.popularity.shape[0], tf.nn.relu(history - 1), 0)
        return tf.unique(tf.concat([self.index(encoded.query), own], 0)).y

    def encode(self, queries: Queries) -> _Asked:
        # Padding keeps one column in front of a history shorter than the window, for the start vector.
        position = tf.maximum(queries.events[:, None] - tf.range(tf.shape(queries.item)[1] - 1, -1, -1), 0)
        events = Events(
            item=queries.item,
            action=queries.action,
            time=queries.time,
            reach=position,
            position=position,
            timed=queries.timed,
            week_second=tf.cast(queries.now % WEEK, tf.int32),
            predicted=None,
            context=queries.context,
            age=tf.zeros_like(queries.events),
        )
        history, repeats = queries.item[:, :-1], None
        items = tf.cast(tf.gather(self.vectors, self.encoder.input_items(events)), tf.float32)
        query, bonus, latest = self.encoder(items, events, 1)
        if bonus is not None:
            match = tf.linalg.matvec(tf.cast(tf.gather(self.vectors, history), tf.float32), query)
            repeats = tf.where(latest, history, 0), MATCH_SHARE / INPUT_SCALE * match + bonus
        return _Asked(query, history, repeats, queries.now)

    def score(self, encoded: _Asked, columns: CandidateSet) -> tf.Tensor:
        scores = tf.matmul(encoded.query, columns.take(self.outputs), transpose_b=True)
        scores = tf.nn.bias_add(scores, columns.take(self.popularity))
        if self.age_curve:
            (curve, born), (slots, moment) = self.age_curve, tf.unique(tf.cast(encoded.now // SLOT, tf.int32))
            scores += tf.gather(by_age(curve, slots[:, None], columns.take(born)), moment)
        if encoded.repeats:
            scores = columns.set_per_row(scores, *encoded.repeats)
        if self.successions:
            voted = columns.add_per_row(tf.ones_like(scores), *votes(*self.successions, encoded.history))
            scores += self._succession_weight * tf.math.log(voted)
        return scores
