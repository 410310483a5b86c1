"""The two sides of an item's embedding: as an input in a history, and as an output that a query is multiplied with."""

import numpy as np
import tensorflow as tf

from afra.models.features.item_features import ItemFeatures, feature_columns
from afra.models.features.keys import State
from afra.models.layers.basic import Layer, Linear
from afra.models.layers.item_encoder import Embedded, ItemEncoder
from afra.models.learner import Task
from afra.schemas.config.models import TransformerSettings

DEVIATION = 0.05  # of a token's embedding at the start
FEATURE_WIDTH = 32  # of each field, where they are concatenated


class TiedEmbedding(Layer):
    """Inputs and outputs share a table. With `items: ids` it holds ids alone, and with `summed` all that is known."""

    def __init__(self, settings: TransformerSettings, task: Task, previous: State | None, compiled: bool) -> None:
        super().__init__()
        # One table serves as input and output. An output has unit length or starts small, and an input must not.
        self._input_scale = settings.width**0.5 if settings.cosine_scale else 8.0
        summed, category = settings.items == "summed", f"categorical:{task.recommend.category}"
        columns = set(feature_columns(task.catalogue) if summed else ()) - {category}
        if settings.category_embedding:
            columns.add(category)
        features = ItemFeatures.build(
            task.catalogue, task.stats, previous, columns=columns, members=summed, vectors=summed
        )
        self._encodings = list(features.encodings.items())
        self.outputs = ItemEncoder(
            features,
            settings.width,
            DEVIATION,
            feature_weight=settings.feature_weight / np.sqrt(max(len(features.fields) - 1, 1)),
            id_shrinkage=settings.id_shrinkage,
            normalise=settings.cosine_scale > 0,
            compiled=compiled,
        )

    @property
    def encodings(self) -> State:
        """How numbers and texts became tokens, which a later model keeps."""
        return dict(self._encodings)

    def inputs(self, items: tf.Tensor, outputs: tf.Tensor, output_rows: tf.Tensor) -> tf.Tensor:
        """[items, width] for these item numbers, whose output embeddings are these rows of `outputs`."""
        return tf.gather(outputs, output_rows) * self._input_scale

    def input_table(self, items: np.ndarray) -> np.ndarray:
        """The same for the export. In 16 bits, since it is most of a model that reads a large table of articles."""
        return self.outputs.table(items, lambda rows: rows * self._input_scale, np.float16)


class ConcatenatedEmbedding(TiedEmbedding):
    """The AFRA paper's: an input is its features' embeddings side by side, projected. An output is its id's."""

    def __init__(self, settings: TransformerSettings, task: Task, previous: State | None, compiled: bool) -> None:
        super().__init__(settings, task, previous, compiled)
        features = ItemFeatures.build(task.catalogue, task.stats, previous, ids="featureless", vectors=False)
        self._encodings = list(features.encodings.items())
        self.fields = ItemEncoder(features, FEATURE_WIDTH, 1.0, concatenate=True, one_hot=True, compiled=compiled)
        self.project = Linear(self.fields.width, settings.width)

    def inputs(self, items: tf.Tensor, outputs: tf.Tensor, output_rows: tf.Tensor) -> tf.Tensor:
        embedded: Embedded = self.fields([items])
        return tf.gather(self.project(embedded.vectors), embedded.rows[0])

    def input_table(self, items: np.ndarray) -> np.ndarray:
        return self.fields.table(items, self.project, np.float16)


ITEM_EMBEDDINGS = {"ids": TiedEmbedding, "summed": TiedEmbedding, "concatenated": ConcatenatedEmbedding}
