"""The re-ranker: a small network that adds a correction to the score of each item that a signal names.

All other items keep the score that they had, so its cost follows the request and not the catalogue.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from afra.models.features.keys import State, keys_of
from afra.models.layers.basic import CodeEmbedding, Layer, Linear
from afra.models.layers.weights import load_weights, weights_state
from afra.models.learner import Task
from afra.models.objectives.labels import asked_actions, default_actions
from afra.models.reranking.best_sellers import BestSellers
from afra.models.reranking.co_occurrence import CoOccurrence
from afra.models.reranking.own_items import OwnItems
from afra.models.reranking.signal import Pairs, Signal
from afra.models.reranking.transitions import Transitions
from afra.models.scorer import CandidateSet, Queries, Scorer

# A signal is used where the transformer's setting of the same name is true.
SIGNALS: dict[str, type[Signal]] = {
    "transitions": Transitions,
    "own_items": OwnItems,
    "co_occurrence": CoOccurrence,
    "best_sellers": BestSellers,
}
WEIGHTS = "reranker/"
HIDDEN = 32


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
        self.window = max(signal.window for signal in self.signals)
        self._size, self._default_actions = len(task.catalogue.target) + 1, default_actions(task)
        self.correction: Any = None
        if previous:
            inputs, hidden = previous[f"{WEIGHTS}expand/kernel"].shape
            self.correction = Correction(inputs, hidden, task.catalogue.actions.values)
            load_weights(self.correction, previous, WEIGHTS)

    def state(self) -> State:
        counts = {key: array for signal in self.signals for key, array in signal.state().items()}
        return counts | weights_state(self.correction, WEIGHTS)

    def candidates(self, queries: Queries) -> Candidates:
        """Item 0 stands for padding and for all that cannot be recommended."""
        named = [signal.items(queries) for signal in self.signals]
        items = tf.concat(named, 1)
        items = tf.cast(tf.where(items < self._size, items, 0), tf.int64)
        keys, pair = tf.unique(tf.reshape(items + self._size * tf.range(tf.shape(items, tf.int64)[0])[:, None], [-1]))
        request, item = tf.cast(keys // self._size, tf.int32), tf.cast(keys % self._size, tf.int32)
        counts = tf.stack([tf.shape(each)[1] for each in named])
        of_entries = tf.split(tf.reshape(pair, tf.shape(items)), counts, 1, len(named))
        features = [
            signal.features(queries, Pairs(request, item, of_entry))
            for signal, of_entry in zip(self.signals, of_entries, strict=True)
        ]
        target_action = tf.gather(asked_actions(queries.target_action, self._default_actions), request)
        return Candidates(request, item, tf.concat(features, 1), target_action)


def network_scores(scores: tf.Tensor, columns: CandidateSet, candidates: Candidates) -> tf.Tensor:
    """[pairs] out of [batch, columns]."""
    return tf.gather_nd(scores, columns.find(candidates.request, candidates.item)[0])


class RerankedScorer(Scorer):
    def __init__(self, first_stage: Scorer, reranker: Reranker) -> None:
        super().__init__()
        self.first_stage, self._reranker = first_stage, reranker
        self.window, self.vectors = max(first_stage.window, reranker.window), first_stage.vectors

    def encode(self, queries: Queries) -> tuple[Any, Candidates]:
        return self.first_stage.encode(queries), self._reranker.candidates(queries)

    def shortlist(self, encoded: tuple[Any, Candidates]) -> tf.Tensor | None:
        if (rows := self.first_stage.shortlist(encoded[0])) is None:
            return None
        return tf.unique(tf.concat([rows, tf.nn.relu(encoded[1].item - 1)], 0)).y

    def score(self, encoded: tuple[Any, Candidates], columns: CandidateSet) -> tf.Tensor:
        scores, candidates = self.first_stage.score(encoded[0], columns), encoded[1]
        inputs = tf.concat([network_scores(scores, columns, candidates)[:, None], candidates.features], 1)
        corrections = self._reranker.correction(inputs, candidates.target_action)
        return columns.add(scores, candidates.request, candidates.item, corrections)
