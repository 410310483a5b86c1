"""The transformer as it trains: item embeddings, the encoder, and the scores of one batch."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from afra.models.features.item_features import ItemFeatures
from afra.models.features.keys import State
from afra.models.layers.basic import Linear
from afra.models.layers.item_encoder import Batch, ItemEncoder
from afra.models.learner import Runtime, Task
from afra.models.training.train_step import Network
from afra.models.transformer.age_curve import by_age
from afra.models.transformer.blocks import HIDDEN
from afra.models.transformer.encoder import Encoded, Encoder
from afra.models.transformer.events import Events
from afra.models.transformer.losses import Offsets, listed_loss, log_partition, shared_scores
from afra.models.transformer.pointer import MATCH_SHARE
from afra.models.transformer.settings import Settings

DEVIATION = 0.05  # of a token's embedding at the start
INPUT_SCALE = 8.0  # one table serves as input and output, and an output has to start small
FEATURE_WIDTH = 32  # of each field, where they are concatenated


class _Scored(NamedTuple):
    encoded: Encoded
    items: tf.Tensor  # the output embeddings of the batch's items
    true: tf.Tensor  # [predictions] the true item's score
    rivals: tf.Tensor | None  # [predictions, length] the scores of the history's other items


class TransformerNetwork(Network):
    def __init__(self, settings: Settings, task: Task, previous: State | None, runtime: Runtime) -> None:
        super().__init__()
        self._settings, self._half = settings, runtime.half_scores
        width, catalogue, stats, compiled = settings.width, task.catalogue, task.stats, runtime.compiled
        category = [f"categorical:{task.recommend.category}"] if settings.category_embedding else []
        if settings.items == "summed":
            features = ItemFeatures.build(catalogue, stats, previous)
        else:
            features = ItemFeatures.build(catalogue, stats, columns=category, members=False, vectors=False)
        weight = settings.feature_weight / np.sqrt(max(len(features.fields) - 1, 1))
        self.outputs = ItemEncoder(
            features, width, DEVIATION, feature_weight=weight, id_doubt=settings.id_doubt, compiled=compiled
        )
        self.inputs = self.project = None
        if settings.items == "concatenated":
            features = ItemFeatures.build(catalogue, stats, previous, ids="featureless", vectors=False)
            self.inputs = ItemEncoder(features, FEATURE_WIDTH, 1.0, concatenate=True, one_hot=True, compiled=compiled)
            self.project = Linear(self.inputs.width, width)
        self._edges = list(features.edges.items())
        # On a CPU the casts cost more than bfloat16 saves, unless the layers are wide.
        self.encoder = Encoder(settings, catalogue, runtime.half_layers or (runtime.half_scores and width >= 128))

    @property
    def edges(self) -> State:
        return dict(self._edges)

    @property
    def training_tail(self) -> int | None:
        """How many of a training row's last columns can hold a prediction; None for all."""
        settings = self._settings
        whole = settings.sequences_per_step or settings.training == "masked" or not settings.overlap
        return None if whole else settings.length - settings.overlap

    def input_table(self, items: np.ndarray) -> np.ndarray:
        """In 16 bits, since it is most of a model that reads a large table of articles."""
        if self.inputs is None:
            return self.outputs.table(items, lambda rows: rows * INPUT_SCALE, np.float16)
        return self.inputs.table(items, self.project, np.float16)

    def loss(self, batch: Batch) -> tf.Tensor:
        encoded, items, true, rivals = self._score(batch, self.training_tail, training=True)
        if self._settings.shares_negatives:
            shared = tf.slice(items, [0, 0], [tf.size(batch["bias"]), -1])
            others = log_partition(encoded.query, shared, _offsets(batch), self._half)
            parts = [others[:, None], true[:, None], *([] if rivals is None else [rivals])]
            losses = tf.reduce_logsumexp(tf.concat(parts, 1), 1) - true
        else:
            choices = batch["choices"]
            match = tf.einsum("td,tcd->tc", encoded.query, tf.gather(items, choices))
            scores = match + _prior(batch, choices)
            if encoded.bonus is not None and encoded.latest is not None:
                held = tf.equal(choices[:, :, None], self._history(batch, self.training_tail)[:, None, :])
                held &= encoded.latest[:, None]
                bonus = tf.reduce_sum(tf.where(held, encoded.bonus[:, None], 0.0), 2)
                scores = tf.where(tf.reduce_any(held, 2), MATCH_SHARE * match + bonus, scores)
            losses = listed_loss(scores, choices, batch["chance"], self._settings)
        return tf.reduce_sum(losses * batch["weight"])

    def ranks(self, batch: Batch) -> tf.Tensor:
        return _rank(*self._contenders(batch))

    def lifted_ranks(self, batch: Batch, lift: tf.Tensor, weights: tuple[float, ...]) -> np.ndarray:
        """[weights, predictions] the ranks with each multiple of `lift`, [predictions, the batch's items], added."""
        scores = self._contenders(batch)
        lifts = [tf.gather(lift, batch["label"], batch_dims=1), lift[:, : len(batch["bias"])]]
        lifts += [tf.gather(lift, self._history(batch, 1), batch_dims=1)] * (len(scores) - 2)
        return np.stack([_rank(*(a + weight * b for a, b in zip(scores, lifts, strict=True))) for weight in weights])

    def _contenders(self, batch: Batch) -> list[tf.Tensor]:
        """The true item's scores, the shared items', and the history's if those are scored apart."""
        encoded, items, true, rivals = self._score(batch, 1, training=False)
        shared = shared_scores(encoded.query, items[: tf.size(batch["bias"])], _offsets(batch))
        return [true, shared, *([] if rivals is None else [rivals])]

    def _score(self, batch: Batch, tail: int | None, training: bool) -> _Scored:
        """The true item and the history's items are scored here, exactly; the batch's `skip` hides them elsewhere."""
        events, label = Events(**batch["events"]), batch["label"]
        items = self.outputs(batch["outputs"])
        if self.inputs is None or self.project is None:
            inputs = tf.gather(items, self.encoder.input_items(events)) * INPUT_SCALE
        else:
            inputs = tf.gather(self.project(self.inputs(batch["inputs"])), tf.reshape(batch["input_item"], [-1]))
        encoded = self.encoder(inputs, events, tail, training=training)
        true = tf.reduce_sum(encoded.query * tf.gather(items, label), 1) + _prior(batch, label[:, None])[:, 0]
        if encoded.bonus is None:
            return _Scored(encoded, items, true, None)

        rows, length = tf.unstack(tf.shape(events.item) - [0, 1])
        width, history = self._settings.width, self._history(batch, tail)
        real = tf.sign(batch["weight"])[:, None]  # padding points at the first place too
        placed = tf.scatter_nd(events.predicted[:, None], encoded.query * real, [rows * (tail or length), width])
        pairs = tf.matmul(
            tf.reshape(placed, [rows, -1, width]), tf.gather(items, events.item[:, :-1]), transpose_b=True
        )
        scores = MATCH_SHARE * tf.gather(tf.reshape(pairs, [-1, length]), events.predicted) + encoded.bonus
        latest = encoded.latest & tf.gather(batch["prior"] > HIDDEN, history)  # of the recommended entity
        repeated = latest & tf.equal(history, label[:, None])
        true = tf.where(tf.reduce_any(repeated, 1), tf.reduce_sum(tf.where(repeated, scores, 0.0), 1), true)
        return _Scored(encoded, items, true, tf.where(latest & ~repeated, scores, HIDDEN))

    @staticmethod
    def _history(batch: Batch, tail: int | None) -> tf.Tensor:
        """[predictions, length] the items of each prediction's row."""
        items = batch["events"]["item"][:, :-1]
        return tf.gather(items, batch["events"]["predicted"] // (tail or tf.shape(items)[1]))


def _prior(batch: Batch, items: tf.Tensor) -> tf.Tensor:
    """The part of the scores of [predictions, any] items that is not learned."""
    prior = tf.gather(batch["prior"], items)
    if "curve" not in batch:
        return prior
    now = tf.gather(batch["slots"], batch["moment"])
    return prior + by_age(batch["curve"], now[:, None], tf.gather(batch["born"], items))


def _offsets(batch: Batch) -> Offsets:
    """The same for the shared items, worked out once for each distinct time."""
    bias = batch["bias"]
    if "curve" in batch:
        bias += by_age(batch["curve"], batch["slots"][:, None], batch["born"][: tf.size(bias)])
    return Offsets(bias, batch.get("moment"), batch["skip"])


def _rank(true: tf.Tensor, *others: tf.Tensor) -> tf.Tensor:
    return 1 + sum(tf.reduce_sum(tf.cast(~(part < true[:, None]), tf.int32), 1) for part in others)
