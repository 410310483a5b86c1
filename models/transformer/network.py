"""The transformer as it trains: item embeddings, the encoder, and the scores of one batch."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from afra.models.item_features import ItemFeatures
from afra.models.keys import State
from afra.models.learner import Harness, Task
from afra.models.neural.item_encoder import Batch, ItemEncoder
from afra.models.neural.layers import Linear
from afra.models.neural.stepper import Network
from afra.models.transformer.blocks import HIDDEN
from afra.models.transformer.encoder import Encoded, Encoder, Events
from afra.models.transformer.losses import listed_loss, log_partition, masked_products
from afra.models.transformer.settings import Settings

FEATURE_WIDTH = 32  # of each field, where they are concatenated


class _Scored(NamedTuple):
    encoded: Encoded
    items: tf.Tensor  # the output embeddings of the batch's items
    true: tf.Tensor  # [predictions] the true item's score
    rivals: tf.Tensor | None  # [predictions, length] the scores of the history's other items


class TransformerNetwork(Network):
    def __init__(self, settings: Settings, task: Task, previous: State | None, harness: Harness) -> None:
        super().__init__()
        self._settings, self._half = settings, harness.half_precision
        width, catalogue, usage, compiled = settings.width, task.catalogue, task.usage, harness.compiled
        category = [f"categorical:{task.recommend.category}"] if settings.category_embedding else []
        if settings.items == "summed":
            features = ItemFeatures.build(catalogue, usage, previous)
        else:
            features = ItemFeatures.build(catalogue, usage, columns=category, members=False, vectors=False)
        self.outputs = ItemEncoder(
            features, width, settings.deviation, feature_weight=settings.feature_weight, compiled=compiled
        )
        self.inputs = self.project = None
        if settings.items == "concatenated":
            features = ItemFeatures.build(catalogue, usage, previous, ids="featureless", vectors=False)
            self.inputs = ItemEncoder(features, FEATURE_WIDTH, 1.0, concatenate=True, one_hot=True, compiled=compiled)
            self.project = Linear(self.inputs.width, width)
        self._edges = list(features.edges.items())
        self.encoder = Encoder(settings, catalogue, self._half)

    @property
    def edges(self) -> State:
        return dict(self._edges)

    @property
    def training_tail(self) -> int | None:
        """How many of a training row's last columns can hold a prediction; None for all."""
        settings = self._settings
        whole = settings.sequences_per_step or settings.training == "masked" or not settings.overlap
        return None if whole else settings.length - settings.overlap

    def input_table(self, items: np.ndarray) -> np.ndarray | None:
        """None where inputs are the outputs' embeddings times `input_scale`."""
        return None if self.inputs is None else self.inputs.table(items, self.project)

    @property
    def input_scale(self) -> float:
        return self._settings.x.get("in_scale", 8.0)

    def loss(self, batch: Batch) -> tf.Tensor:
        encoded, items, true, rivals = self._score(batch, self.training_tail, training=True)
        if self._settings.shares_negatives:
            shared = items[: tf.size(batch["bias"])]
            others = log_partition(
                encoded.query, shared, batch["bias"], (batch["skip"], batch["skip_weight"]), self._half
            )
            parts = [others[:, None], true[:, None], *([] if rivals is None else [rivals])]
            losses = tf.reduce_logsumexp(tf.concat(parts, 1), 1) - true
        else:
            choices = batch["choices"]
            scores = tf.einsum("td,tcd->tc", encoded.query, tf.gather(items, choices))
            scores += tf.gather(batch["prior"], choices)
            if encoded.bonus is not None:
                held = tf.equal(choices[:, :, None], self._history(batch, self.training_tail)[:, None, :])
                scores += tf.reduce_sum(tf.where(held & encoded.latest[:, None], encoded.bonus[:, None], 0.0), 2)
            losses = listed_loss(scores, choices, batch["chance"], self._settings)
        return tf.reduce_sum(losses * batch["weight"])

    def ranks(self, batch: Batch) -> tf.Tensor:
        encoded, items, true, rivals = self._score(batch, 1, training=False)
        shared = items[: tf.size(batch["bias"])]
        scores = masked_products(encoded.query, shared, (batch["skip"], batch["skip_weight"]), False) + batch["bias"]
        above = [~(part < true[:, None]) for part in (scores, rivals) if part is not None]
        return 1 + sum(tf.math.count_nonzero(part, 1, dtype=tf.int32) for part in above)

    def _score(self, batch: Batch, tail: int | None, training: bool) -> _Scored:
        """The true item and the history's items are scored here, exactly; the batch's `skip` hides them elsewhere."""
        events, label, prior = Events(**batch["events"]), batch["label"], batch["prior"]
        items = self.outputs(batch["outputs"])
        if self.inputs is None:
            inputs = tf.gather(items, self.encoder.input_items(events)) * self.input_scale
        else:
            inputs = tf.gather(self.project(self.inputs(batch["inputs"])), tf.reshape(batch["input_item"], [-1]))
        encoded = self.encoder(inputs, events, tail, training=training)
        true = tf.reduce_sum(encoded.query * tf.gather(items, label), 1) + tf.gather(prior, label)
        if encoded.bonus is None:
            return _Scored(encoded, items, true, None)

        rows, length = tf.unstack(tf.shape(events.item) - [0, 1])
        width, history = self._settings.width, self._history(batch, tail)
        placed = tf.scatter_nd(events.predicted[:, None], encoded.query, [rows * (tail or length), width])
        pairs = tf.matmul(
            tf.reshape(placed, [rows, -1, width]), tf.gather(items, events.item[:, :-1]), transpose_b=True
        )
        scores = tf.gather(tf.reshape(pairs, [-1, length]), events.predicted) + tf.gather(prior, history)
        is_true = tf.equal(history, label[:, None])
        true += tf.reduce_sum(tf.where(encoded.latest & is_true, encoded.bonus, 0.0), 1)
        return _Scored(encoded, items, true, tf.where(encoded.latest & ~is_true, scores + encoded.bonus, HIDDEN))

    @staticmethod
    def _history(batch: Batch, tail: int | None) -> tf.Tensor:
        """[predictions, length] the items of each prediction's row."""
        items = batch["events"]["item"][:, :-1]
        return tf.gather(items, batch["events"]["predicted"] // (tail or tf.shape(items)[1]))
