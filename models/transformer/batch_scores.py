"""The scores of one batch's predictions: for the true items, the history's items and the negatives."""

from functools import cached_property

import tensorflow as tf

from afra.models.layers.basic import MASK_VALUE
from afra.models.objectives.shared_softmax import Offset, mask_columns
from afra.models.transformer.batches import Batch
from afra.models.transformer.encoder import Encoder
from afra.models.transformer.item_embedding import TiedEmbedding
from afra.models.transformer.terms.registry import ScoreTerms
from afra.models.transformer.terms.term import Take

MAX_GATHERED = 256  # listed items per prediction; for more, multiplying with all of the step's items takes less memory


class BatchScores:
    """Only a row's last `tail` columns can hold a prediction. `recommendable` is the number of such items."""

    def __init__(
        self,
        items: TiedEmbedding,
        encoder: Encoder,
        terms: ScoreTerms,
        batch: Batch,
        *,
        recommendable: int,
        tail: int | None,
        training: bool,
        id_dropout: float,
    ) -> None:
        self._batch, self._terms, self._recommendable = batch, terms, recommendable
        rows, questions = batch.rows, batch.questions
        numbers = [batch.negatives.item, rows.item, batch.targets.item]
        self._vectors, (self._negative_rows, self._event_rows, self._true_rows) = items.outputs(numbers, id_dropout)
        read_items, read_rows = (tf.reshape(encoder.read(each), [-1]) for each in (rows.item, self._event_rows))
        encoded = encoder(items.inputs(read_items, self._vectors, read_rows), rows, questions, tail, training=training)
        self.query = encoded.query

        self._rows, self._length = tf.unstack(tf.shape(rows.item) - [0, 1])
        self._tail = tail or self._length
        self._row = questions.place // self._tail  # type: ignore[operator]
        self._history = None
        if found := terms.history_scores(encoded, rows, tail, self._history_products):
            self._history = [questions.pick(tf.reshape(each, [-1, self._length])) for each in found]

    def of_true(self) -> tf.Tensor:
        """[predictions, 1]"""
        products = tf.reduce_sum(self.query * tf.gather(self._vectors, self._true_rows), 1, keepdims=True)
        return self._with_terms(products, self._batch.targets.item[:, None])

    def of_listed(self, count: int) -> tf.Tensor:
        """[predictions, 1 + count] for listed negatives, with MASK_VALUE where the true item was drawn again."""
        items = self._batch.negatives.item
        if count <= MAX_GATHERED:
            products = tf.einsum("pw,pnw->pn", self.query, tf.gather(self._vectors, self._negative_rows))
        else:
            products = tf.gather(self.query @ tf.transpose(self._vectors), self._negative_rows, batch_dims=1)
        drawn_again = tf.equal(items, items[:, :1]) & (tf.range(count + 1) > 0)
        return tf.where(drawn_again, MASK_VALUE, self._with_terms(products, items))

    def of_history(self) -> list[tf.Tensor]:
        """If a term scores them apart, the history's items other than the true one, as one [predictions, length]."""
        if self._history is None:
            return []
        scores, applies = self._history
        is_other = tf.not_equal(self._history_items, self._batch.targets.item[:, None])
        return [tf.where(applies & is_other, scores, MASK_VALUE)]

    def shared(self, skip_seen: bool, compiled: bool) -> tuple[tf.Tensor, tf.Tensor, list[Offset], tf.Tensor]:
        """The arguments of `shared_scores`. They mask the true item, and the history's if scored apart or seen."""
        negatives, slots = self._batch.negatives, self._batch.targets.slot
        group = None
        if self._terms.reads_time and not compiled:
            slots, group = tf.unique(slots)
        offsets = [
            Offset(self._terms.item_scores(self._take(negatives.item), slots[:, None]) + negatives.correction, group)
        ]

        masked = self._column_of(self._batch.targets.item)[:, None]
        if skip_seen or self._history is not None:
            in_history, starts_before_row = self._own_columns()
            history = tf.gather(self._column_of(self._batch.rows.item[:, :-1]), self._row)
            masked = tf.concat([masked, tf.where(in_history, history, masked)], 1)
        if skip_seen:
            # A last row of padding serves the predictions whose user starts within their row.
            earlier = tf.pad(self._batch.earlier, [[0, 1], [0, 0]])
            table = mask_columns(self._column_of(earlier), tf.size(negatives.item))
            if not self._terms.reads_time:
                table += offsets.pop().table
            offsets.append(Offset(table, tf.where(starts_before_row, self._row, self._rows)))
        return self.query, tf.gather(self._vectors, self._negative_rows), offsets, masked

    def _with_terms(self, products: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        """Whole scores, [predictions, any], from the products with these items."""
        scores = products + self._terms.item_scores(self._take(items), self._batch.targets.slot[:, None])
        if self._history is None:
            return scores
        of_history, applies = self._history
        holds = tf.equal(items[:, :, None], self._history_items[:, None, :]) & applies[:, None, :]
        repeat_scores = tf.reduce_sum(tf.where(holds, of_history[:, None, :], 0.0), 2)
        return tf.where(tf.reduce_any(holds, 2), repeat_scores, scores)

    def _history_products(self) -> tf.Tensor:
        """[rows, tail, length]"""
        place, width = self._batch.questions.place, self.query.shape[1]
        real = tf.sign(self._batch.targets.weight)[:, None]  # padding points at the first place too
        placed = tf.scatter_nd(place[:, None], self.query * real, [self._rows * self._tail, width])  # type: ignore[index]
        history = tf.gather(self._vectors, self._event_rows[:, :-1])
        return tf.matmul(tf.reshape(placed, [self._rows, -1, width]), history, transpose_b=True)

    @cached_property
    def _history_items(self) -> tf.Tensor:
        """[predictions, length] the items of each prediction's row."""
        return tf.gather(self._batch.rows.item[:, :-1], self._row)

    def _own_columns(self) -> tuple[tf.Tensor, tf.Tensor]:
        """[predictions, length] which columns are the prediction's history, and [predictions] whether the first is."""
        column = self._batch.questions.place % self._tail + 1 + self._length - self._tail  # type: ignore[operator]
        history_length = tf.gather_nd(self._batch.rows.history_length, tf.stack([self._row, column], 1))
        columns = tf.range(self._length)
        return (columns < column[:, None]) & (columns >= (column - history_length)[:, None]), history_length >= column

    def _column_of(self, items: tf.Tensor) -> tf.Tensor:
        """Each item's column among the shared negatives. For one that is not there, it is the padding's."""
        return tf.gather(self._columns, tf.where(items <= self._recommendable, items, 0))

    @cached_property
    def _columns(self) -> tf.Tensor:
        shared = self._batch.negatives.item
        padding = tf.fill([self._recommendable + 1], tf.size(shared) - 1)
        return tf.tensor_scatter_nd_update(padding, shared[:, None], tf.range(tf.size(shared)))

    @staticmethod
    def _take(items: tf.Tensor) -> Take:
        rows = tf.nn.relu(items - 1)
        return lambda table: tf.gather(table, rows)
