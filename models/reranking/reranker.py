"""The re-ranker: a small network that adds a correction to the score of each item that a signal names.

The first stage's best items are corrected too. All others keep the score that they had.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from afra.models.features.keys import State, keys_of
from afra.models.layers.basic import MASK_VALUE, CodeEmbedding, Layer, Linear
from afra.models.layers.weights import load_weights, weights_state
from afra.models.learner import Task
from afra.models.objectives.labels import asked_actions, default_actions
from afra.models.reranking.best_sellers import BestSellers
from afra.models.reranking.co_occurrence import CoOccurrence
from afra.models.reranking.own_items import OwnItems
from afra.models.reranking.signal import Pairs, Signal
from afra.models.reranking.transitions import Transitions
from afra.models.scorer import CandidateSet, Queries, Scorer
from afra.schemas.request import MAX_HISTORY

# A signal is used where the transformer's setting of the same name is true.
SIGNALS: dict[str, type[Signal]] = {
    "transitions": Transitions,
    "own_items": OwnItems,
    "co_occurrence": CoOccurrence,
    "best_sellers": BestSellers,
}
WEIGHTS = "reranker/"
HIDDEN = 32
FIRST_STAGE_BEST = 50


class Candidates(NamedTuple):
    """Each is [pairs, ...]."""

    request: tf.Tensor
    item: tf.Tensor
    features: tf.Tensor
    target_action: tf.Tensor  # codes among zeros


class Correction(Layer):
    """Linear in the network's score and the features, plus one hidden layer. It starts at zero."""

    def __init__(self, inputs: int, hidden: int, actions: tuple[str, ...]) -> None:
        super().__init__()
        self.linear = Linear(inputs, 1, gain=0.0, bias=True)
        self.expand = Linear(inputs, hidden, bias=True)
        self.action = CodeEmbedding(keys_of("action", actions), hidden)
        self.reduce = Linear(hidden, 1, gain=0.0)
        self.lowest = self.add_weight("lowest", (inputs,), initializer="zeros")
        self.highest = self.add_weight("highest", (inputs,), initializer="zeros")

    def within_range(self, inputs: tf.Tensor) -> tf.Tensor:
        """Clipped to what it was fitted on. A history from years ago, say, must not throw it."""
        return tf.minimum(tf.maximum(inputs, self.lowest), self.highest)

    def call(self, inputs: tf.Tensor, target_action: tf.Tensor) -> tf.Tensor:
        """[pairs] from [pairs, inputs], with the network's score first, and [pairs, any] action codes."""
        hidden = self.expand(inputs)
        if len(self.action.keys):
            count = tf.reduce_sum(tf.cast(target_action > 0, tf.float32), 1, keepdims=True)
            hidden += tf.reduce_sum(self.action(target_action), 1) / tf.maximum(count, 1.0)
        return (self.linear(inputs) + self.reduce(tf.nn.relu(hidden)))[:, 0]


class Reranker:
    def __init__(self, signals: list[str], task: Task, previous: State | None) -> None:
        self.signals = [SIGNALS[name](task, previous) for name in signals]
        self._drops_seen = task.recommend.seen == "drop"
        self.window = MAX_HISTORY if self._drops_seen else max(signal.window for signal in self.signals)
        self.all_items = CandidateSet(len(task.catalogue.target))
        self._size, self._default_actions = len(task.catalogue.target) + 1, default_actions(task)
        self.correction: Any = None
        if previous:
            inputs, hidden = previous[f"{WEIGHTS}expand/kernel"].shape
            self.correction = Correction(inputs, hidden, task.catalogue.actions.values)
            load_weights(self.correction, previous, WEIGHTS)

    def state(self) -> State:
        counts = {key: array for signal in self.signals for key, array in signal.state().items()}
        return counts | weights_state(self.correction, WEIGHTS)

    def listable(self, scores: tf.Tensor, columns: CandidateSet, queries: Queries) -> tf.Tensor:
        """The scores with MASK_VALUE added for the cart's items, and with `seen: drop` for the history's."""
        never_listed = tf.concat([queries.cart, queries.item], 1) if self._drops_seen else queries.cart
        return tf.cond(
            tf.size(never_listed) > 0, lambda: columns.add_per_row(scores, never_listed, MASK_VALUE), lambda: scores
        )

    def candidates(self, queries: Queries, scores: tf.Tensor, columns: CandidateSet) -> Candidates:
        """What the signals name, and the best by the first stage's `listable` scores, or those could not keep up.

        Item 0 stands for padding and for all that cannot be recommended.
        """
        best = tf.math.top_k(scores, tf.minimum(FIRST_STAGE_BEST, columns.count), sorted=False).indices
        named = [*(signal.items(queries) for signal in self.signals), columns.rows(best) + 1]
        items = tf.concat(named, 1)
        items = tf.cast(tf.where(items < self._size, items, 0), tf.int64)
        keys, pair = tf.unique(tf.reshape(items + self._size * tf.range(tf.shape(items, tf.int64)[0])[:, None], [-1]))
        request, item = tf.cast(keys // self._size, tf.int32), tf.cast(keys % self._size, tf.int32)
        counts = tf.stack([tf.shape(each)[1] for each in named])
        of_entries = tf.split(tf.reshape(pair, tf.shape(items)), counts, 1, len(named))
        features = [
            signal.features(queries, Pairs(request, item, of_entry))
            for signal, of_entry in zip(self.signals, of_entries[:-1], strict=True)
        ]
        target_action = tf.gather(asked_actions(queries.target_action, self._default_actions), request)
        return Candidates(request, item, tf.concat(features, 1), target_action)


def network_scores(scores: tf.Tensor, columns: CandidateSet, candidates: Candidates) -> tf.Tensor:
    """[pairs] out of [batch, columns]."""
    return tf.gather_nd(scores, columns.find(candidates.request, candidates.item)[0])


class FirstStage(NamedTuple):
    encoded: Any
    shortlist: tf.Tensor | None
    scores: tf.Tensor  # [batch, the shortlist or all items]
    candidates: Candidates


class RerankedScorer(Scorer):
    """The candidates are found before the request's rules apply, so an item's score does not depend on those."""

    def __init__(self, first_stage: Scorer, reranker: Reranker) -> None:
        super().__init__()
        self.first_stage, self._reranker = first_stage, reranker
        self.window, self.vectors = max(first_stage.window, reranker.window), first_stage.vectors

    def encode(self, queries: Queries) -> FirstStage:
        encoded, reranker = self.first_stage.encode(queries), self._reranker
        shortlist = self.first_stage.shortlist(encoded)
        columns = CandidateSet(reranker.all_items.count, shortlist)
        scores = self.first_stage.score(encoded, columns)
        candidates = reranker.candidates(queries, reranker.listable(scores, columns, queries), columns)
        return FirstStage(encoded, shortlist, scores, candidates)

    def shortlist(self, encoded: FirstStage) -> tf.Tensor | None:
        if encoded.shortlist is None:
            return None
        return tf.unique(tf.concat([encoded.shortlist, tf.nn.relu(encoded.candidates.item - 1)], 0)).y

    def score(self, encoded: FirstStage, columns: CandidateSet) -> tf.Tensor:
        scores, candidates = encoded.scores, encoded.candidates
        if encoded.shortlist is not None:
            scores = self.first_stage.score(encoded.encoded, columns)
        elif columns.subset is not None:
            scores = tf.gather(scores, columns.subset, axis=1)
        inputs = tf.concat([network_scores(scores, columns, candidates)[:, None], candidates.features], 1)
        correction = self._reranker.correction
        corrections = correction(correction.within_range(inputs), candidates.target_action)
        return columns.add(scores, candidates.request, candidates.item, corrections)
