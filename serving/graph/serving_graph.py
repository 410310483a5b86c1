"""The one exported graph: request, eligible items, scores, list. Only the scorer differs between kinds."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from afra.models.learner import Task
from afra.models.scorer import LARGE_CATALOGUE, CandidateSet, Scorer, frozen
from afra.schemas.catalogue import NO_TIME
from afra.schemas.sequences import DAY
from afra.serving.graph.filters import Filters
from afra.serving.graph.history import History, QueryLayout
from afra.serving.graph.ranking import INELIGIBLE, best, best_without_runs, eligible, never_rising
from afra.serving.graph.requests import Listed, RequestReader, Requests
from afra.serving.graph.similarity import Similarity

Lists = tuple[tf.Tensor, tf.Tensor]  # [batch, largest k] item ids and probabilities

SHOWN_FACTOR = 0.5  # on an item's probability, for each time that it was shown


class ServingGraph(tf.Module):
    def __init__(self, scorer: Scorer, task: Task) -> None:
        super().__init__()
        catalogue, recommend, target = task.catalogue, task.recommend, task.catalogue.target
        self.scorer, self.reader = (
            scorer,
            RequestReader(catalogue, task.options.half_life_days or recommend.half_life_days),
        )
        self.filters, self.similarity = Filters(target), Similarity(scorer.vectors, target, recommend.category)
        self.ids = tf.Variable(np.append(target.ids.to_numpy(zero_copy_only=False), ""), trainable=False)
        self.born = (
            frozen(task.stats.release_times(catalogue), tf.int64) if catalogue.timed or target.has("created") else None
        )
        # From when each item may be returned: never for one that is unavailable.
        released = np.where(target.available, target.created, np.iinfo(np.int64).max)
        self.released = frozen(released, tf.int64) if (released != NO_TIME).any() else None
        self._items, self._drop_seen, self._max_run = len(target), recommend.seen == "drop", recommend.max_run
        if self._max_run:
            self.groups = frozen(target.first_codes(self._max_run.column), tf.int32)
        self._layout = QueryLayout(catalogue, scorer.window, task.options.history)

    def serve(self, inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        classes, scores = self._one_by_one(inputs) if self._items > LARGE_CATALOGUE else self._together(inputs)
        return {"classes": classes, "scores": scores}

    def _one_by_one(self, inputs: tf.Tensor) -> Lists:
        """Each request gets its own shortlist, and memory does not grow with the batch."""
        largest = tf.nn.relu(tf.reduce_max(self.reader.read(inputs).k))

        def answer(request: tf.Tensor) -> Lists:
            classes, scores = self._together(request[None])
            margin = [[0, largest - tf.size(scores)]]
            return tf.pad(classes[0], margin, constant_values=""), tf.pad(scores[0], margin)

        return tf.map_fn(answer, inputs, fn_output_signature=(tf.string, tf.float32), parallel_iterations=1)

    def _together(self, inputs: tf.Tensor) -> Lists:
        reader = self.reader
        requests = reader.read(inputs)
        lists = requests.lists
        history = lists["item_id"]
        history = history._replace(values=reader.item_numbers(history.values, lists["entity"].values))
        anchor = reader.item_numbers(requests.similar_to, requests.similar_to_entity)
        actions = reader.actions.lookup(lists["action"].values)
        events = History(history, lists["action"]._replace(values=actions), lists["timestamp"])
        cart = lists["cart"]._replace(values=reader.item_numbers(lists["cart"].values))
        wanted = lists["target_action"]._replace(values=reader.actions.lookup(lists["target_action"].values))
        encoded = self.scorer.encode(self._layout.queries(requests, events, anchor, cart, wanted))

        def ranked(subset: tf.Tensor | None) -> Lists:
            columns = CandidateSet(self._items, subset)
            return self._listed(self._scores(encoded, requests, history, anchor, columns), requests.k, columns)

        def named() -> Lists:
            rows = tf.maximum(reader.item_numbers(lists["candidates"].values) - 1, 0)
            return ranked(tf.sort(tf.unique(tf.pad(rows, [[0, 1]])).y))  # sorted, for ties to break as always

        def unnamed() -> Lists:
            if (shortlist := self.scorer.shortlist(encoded)) is None:
                return ranked(None)
            classes, scores = ranked(shortlist)
            # The shortlist knows nothing of filters, anchors or age, and it may run out of eligible items.
            steered = (tf.size(lists["filter"].values) + anchor[0] > 0) | (requests.half_life_days[0] > 0)
            return tf.cond(steered | tf.equal(classes[0, -1], ""), lambda: ranked(None), lambda: (classes, scores))

        return tf.cond(tf.reduce_all(lists["candidates"].lengths > 0), named, unnamed)

    def _scores(
        self, encoded: Any, requests: Requests, history: Listed, anchor: tf.Tensor, columns: CandidateSet
    ) -> tf.Tensor:
        scores = self.scorer.score(encoded, columns)
        if self._drop_seen:
            scores = columns.add(scores, history.requests, history.values, INELIGIBLE)
        if self.released is not None:
            scores = tf.where(columns.take(self.released) <= requests.now[:, None], scores, INELIGIBLE)
        if self.born is not None:
            scores = _when(requests.half_life_days > 0, scores, lambda: scores + self._ageing(requests, columns))
        sizes = [tf.size(requests.lists[name].values) for name in ("candidates", "exclude", "filter", "shown", "cart")]
        steered = tf.add_n([*sizes, tf.reduce_max(anchor)]) > 0
        return _when(steered, scores, lambda: self._steered(scores, requests, anchor, columns))

    def _ageing(self, requests: Requests, columns: CandidateSet) -> tf.Tensor:
        age = tf.cast(tf.nn.relu(requests.now[:, None] - columns.take(self.born)), tf.float32)
        rate = tf.math.divide_no_nan(np.float32(np.log(0.5) / DAY), tf.cast(requests.half_life_days, tf.float32))
        return rate[:, None] * age

    def _steered(self, scores: tf.Tensor, requests: Requests, anchor: tf.Tensor, columns: CandidateSet) -> tf.Tensor:
        """The fields that most requests leave out."""
        candidates, filters = requests.lists["candidates"], requests.lists["filter"]

        def add(scores: tf.Tensor, field: Listed, value: float) -> tf.Tensor:
            return columns.add(scores, field.requests, self.reader.item_numbers(field.values), value)

        asked = self.filters.asked(filters)
        lifted = _when(anchor > 0, scores, lambda: scores + self.similarity.lift(anchor, asked, columns))
        lifted = columns.add(lifted, tf.range(tf.size(anchor)), anchor, INELIGIBLE)
        lifted = add(lifted, requests.lists["cart"], INELIGIBLE)
        lifted = add(
            add(lifted, requests.lists["exclude"], INELIGIBLE), requests.lists["shown"], math.log(SHOWN_FACTOR)
        )
        named = (add(tf.zeros_like(scores), candidates, 1.0) > 0) | tf.equal(candidates.lengths, 0)[:, None]
        return tf.where(named & self.filters.passing(filters, asked, columns), lifted, INELIGIBLE)

    def _listed(self, scores: tf.Tensor, k: tf.Tensor, columns: CandidateSet) -> Lists:
        scores = tf.reshape(scores, [tf.size(k), columns.count])  # the optimiser cannot see a branch's shape
        largest = tf.maximum(tf.reduce_max(k), 0)
        count = tf.minimum(largest, columns.count)
        if self._max_run:
            picks = best_without_runs(scores, count, columns.take(self.groups), self._max_run.length)
        else:
            picks = best(scores, count)
        flat = picks + (tf.range(tf.size(k)) * columns.count)[:, None]
        kept = eligible(tf.gather(tf.reshape(scores, [-1]), flat)) & (tf.range(count) < k[:, None])
        shares = tf.where(kept, tf.gather(tf.reshape(tf.nn.softmax(scores), [-1]), flat), 0.0)
        if self._max_run:
            shares = never_rising(shares)
        margin = [[0, 0], [0, largest - count]]
        rows = tf.pad(tf.where(kept, columns.rows(picks), self._items), margin, constant_values=self._items)
        return tf.gather(self.ids, rows), tf.pad(shares, margin)


def _when(asked: tf.Tensor, scores: tf.Tensor, changed: Callable[[], tf.Tensor]) -> tf.Tensor:
    """Skips work that no request of the batch asks for."""
    return tf.cond(tf.reduce_any(asked), changed, lambda: scores)
