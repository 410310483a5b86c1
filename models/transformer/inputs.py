"""What the encoder reads beside the items: embeddings that are added to each event, or to each prediction."""

from typing import NamedTuple

import tensorflow as tf

from afra.models.features.keys import keys_of
from afra.models.layers.basic import CodeEmbedding, ContextEmbedding, Layer, counted, log_bucket
from afra.models.transformer.events import GAP_BUCKETS, EventRows, Questions
from afra.schemas.catalogue import Catalogue
from afra.schemas.config.models import TransformerSettings
from afra.schemas.sequences import DAY

AGE_BUCKETS, RECENCY_DAYS = 12, 128


class Reading(NamedTuple):
    """The rows as one call of the encoder reads them."""

    rows: EventRows
    action: tf.Tensor  # [rows, length] of the event that each column reads
    training: bool

    @property
    def has_time(self) -> tf.Tensor:
        """[rows, length] whether the column reads an event whose time is known."""
        return self.rows.timed[:, None] & (self.rows.history_length[:, 1:] > 0)


class EventInput(CodeEmbedding):
    """Added to the event that each column reads."""

    def codes(self, reading: Reading) -> tf.Tensor:
        """[rows, length], from 1, or 0 to add nothing."""
        raise NotImplementedError


class Action(EventInput):
    def codes(self, reading: Reading) -> tf.Tensor:
        return reading.action


class Gap(EventInput):
    """The time from the event that a column reads to the one that it predicts, which tells one visit from the next."""

    def codes(self, reading: Reading) -> tf.Tensor:
        time = reading.rows.time
        return tf.where(reading.has_time, log_bucket(time[:, 1:] - time[:, :-1], GAP_BUCKETS) + 1, 0)


class GapInDays(EventInput):
    """The AFRA paper counts days, and takes the last gap to be 0 when serving."""

    def codes(self, reading: Reading) -> tf.Tensor:
        gaps = reading.rows.time[:, 1:] - reading.rows.time[:, :-1]
        if not reading.training:
            gaps = tf.pad(gaps[:, :-1], [[0, 0], [0, 1]])
        return tf.where(reading.has_time, log_bucket(gaps // DAY, GAP_BUCKETS) + 1, 0)


class Recency(EventInput):
    """How many days ago the event was."""

    def codes(self, reading: Reading) -> tf.Tensor:
        return tf.where(reading.has_time, tf.minimum(-reading.rows.time[:, :-1] // DAY + 1, RECENCY_DAYS), 0)


class InCart(EventInput):
    """Whether the event is in the basket that is being predicted. A cart is then just the end of a history."""

    def codes(self, reading: Reading) -> tf.Tensor:
        return tf.cast(reading.rows.same_basket[:, 1:], tf.int32)


class Asked(NamedTuple):
    questions: Questions
    time: tf.Tensor  # [predictions] as in EventRows
    week_second: tf.Tensor  # [predictions] the prediction's place in its week


class QueryInput(Layer):
    """Added to each prediction after the last attention, so that it costs nothing per event."""

    def call(self, asked: Asked) -> tf.Tensor:
        """[predictions, width]"""
        raise NotImplementedError


class Context(QueryInput):
    def __init__(self, catalogue: Catalogue, width: int) -> None:
        super().__init__()
        self.table = ContextEmbedding(catalogue.context, width)

    def call(self, asked: Asked) -> tf.Tensor:
        return tf.reduce_sum(self.table(asked.questions.context), 1)


class TargetAction(QueryInput):
    """The mean embedding of the actions that are asked for."""

    def __init__(self, catalogue: Catalogue, width: int) -> None:
        super().__init__()
        self.table = CodeEmbedding(keys_of("action", catalogue.actions.values), width)

    def call(self, asked: Asked) -> tf.Tensor:
        codes = asked.questions.target_action
        count = tf.reduce_sum(tf.cast(codes > 0, tf.float32), 1, keepdims=True)
        return tf.reduce_sum(self.table(codes), 1) / tf.maximum(count, 1.0)


class Bucketed(QueryInput):
    def __init__(self, buckets: int, width: int) -> None:
        super().__init__()
        self.table = CodeEmbedding(counted(buckets), width)


class Period(Bucketed):
    """How long before the log's end a prediction is for. A request falls in the latest, so trends reach it."""

    def call(self, asked: Asked) -> tf.Tensor:
        return self.table(log_bucket(-asked.time // (2 * DAY), AGE_BUCKETS) + 1)


class Weekday(Bucketed):
    def call(self, asked: Asked) -> tf.Tensor:
        return self.table(asked.week_second // DAY % 7 + 1)


class ItemAge(Bucketed):
    """The true item's age, which is 0 when serving and so favours new items (Covington and others 2016)."""

    def call(self, asked: Asked) -> tf.Tensor:
        return self.table(log_bucket(asked.questions.item_age, AGE_BUCKETS) + 1)


def event_inputs(settings: TransformerSettings, catalogue: Catalogue) -> dict[str, EventInput]:
    width, time = settings.width, settings.time if catalogue.timed else "none"
    inputs: dict[str, EventInput] = {}
    if settings.action_embedding and catalogue.actions.values:
        inputs["action"] = Action(keys_of("action", catalogue.actions.values), width)
    if time == "gaps":
        inputs["gap"] = Gap(counted(GAP_BUCKETS), width)
    if time == "days":
        inputs["gap"] = GapInDays(counted(GAP_BUCKETS), width)
        inputs["recency"] = Recency(counted(RECENCY_DAYS), width)
    if settings.baskets:
        inputs["in_cart"] = InCart(counted(1), width)
    return inputs


def query_inputs(settings: TransformerSettings, catalogue: Catalogue) -> dict[str, QueryInput]:
    width = settings.width
    inputs: dict[str, QueryInput] = {}
    if settings.period and catalogue.timed:
        inputs["period"] = Period(AGE_BUCKETS, width)
    if settings.day_of_week and catalogue.timed:
        inputs["weekday"] = Weekday(7, width)
    if settings.age_feature and catalogue.timed:
        inputs["item_age"] = ItemAge(AGE_BUCKETS, width)
    if settings.context == "head" and catalogue.context:
        inputs["context"] = Context(catalogue, width)
    if settings.target_action and catalogue.actions.values:
        inputs["target_action"] = TargetAction(catalogue, width)
    return inputs
