"""Parses and checks a batch of serialized requests, and turns the shop's ids and values into numbers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
import tensorflow as tf

from afra.schemas.catalogue import NO_TIME, Catalogue
from afra.schemas.request import DEFAULT_K, MAX_BATCH, MAX_K, REQUEST_FIELDS

LATEST_TIME = 10**11  # the year 5138: anything later is milliseconds or the like
_SEPARATOR = "\x1f"


class Listed(NamedTuple):
    """One list field of every request, end to end."""

    values: tf.Tensor
    splits: tf.Tensor  # [batch + 1]

    @property
    def lengths(self) -> tf.Tensor:
        return self.splits[1:] - self.splits[:-1]

    @property
    def requests(self) -> tf.Tensor:
        """The request that each value is from."""
        return tf.searchsorted(self.splits, tf.range(tf.size(self.values)), side="right") - 1


class Requests(NamedTuple):
    lists: dict[str, Listed]
    k: tf.Tensor
    now: tf.Tensor
    half_life_days: tf.Tensor  # 0 for no ageing
    context: tf.Tensor  # [batch, columns] codes
    similar_to: tf.Tensor
    similar_to_entity: tf.Tensor


def lookup_table(keys: Sequence[str] | np.ndarray) -> tf.lookup.StaticHashTable:
    """Numbers the keys from 1, and gives 0 for any other."""
    numbers = np.arange(1, len(keys) + 1, dtype=np.int32)
    # A table cannot be empty, and no key is the empty string.
    initializer = tf.lookup.KeyValueTensorInitializer(
        tf.constant(keys if len(keys) else [""], tf.string), numbers if len(keys) else np.zeros(1, np.int32)
    )
    return tf.lookup.StaticHashTable(initializer, 0)


def require(faults: dict[str, tf.Tensor]) -> tf.Operation:
    """Fails the call with the message of the first entry that holds a True. Each is [batch]."""
    found = tf.reduce_any(tf.stack(list(faults.values())), 1)
    message = tf.gather(list(faults), tf.argmax(tf.cast(found, tf.int32)))
    return tf.raw_ops.Assert(condition=~tf.reduce_any(found), data=[message])


class RequestReader(tf.Module):
    def __init__(self, catalogue: Catalogue, half_life_days: int | None) -> None:
        super().__init__()
        self._target, self._several = catalogue.target.name, len(catalogue.entities) > 1
        self._entity_names, self._context_columns = ", ".join(catalogue.names), tuple(catalogue.context)
        self._half_life_days = half_life_days or 0
        ids = [
            pc.binary_join_element_wise(entity.name, entity.ids, _SEPARATOR) if self._several else entity.ids
            for entity in catalogue.entities
        ]
        self.items = lookup_table(np.concatenate([part.to_numpy(zero_copy_only=False) for part in ids]))
        self.entities, self.actions = lookup_table(catalogue.names), lookup_table(catalogue.actions.values)
        self.context = [lookup_table(vocabulary.values) for vocabulary in catalogue.context.values()]

    def item_numbers(self, ids: tf.Tensor, entities: tf.Tensor | None = None) -> tf.Tensor:
        """Ids are of the recommended entity unless `entities` says otherwise."""
        if self._several:
            ids = tf.strings.join([self._target if entities is None else entities, ids], _SEPARATOR)
        return self.items.lookup(ids)

    def read(self, serialized: tf.Tensor) -> Requests:
        lists = {name: field for name, field in REQUEST_FIELDS.items() if field.limit > 1}
        defaults = {
            "k": DEFAULT_K,
            "now": NO_TIME,
            "half_life_days": self._half_life_days,
            "similar_to_entity": self._target,
            **dict.fromkeys(("similar_to", *self._context_columns), ""),
        }
        types = {str: tf.string, int: tf.int64}
        parsed = tf.io.parse_example(
            serialized,
            {name: tf.io.RaggedFeature(types[field.type], row_splits_dtype=tf.int32) for name, field in lists.items()}
            | {name: tf.io.FixedLenFeature([], types[type(value)], value) for name, value in defaults.items()},
        )
        listed = {name: Listed(parsed[name].values, parsed[name].row_splits) for name in lists}
        with tf.control_dependencies([self._check(listed, parsed)]):
            # Everything that could trip on a malformed request reads these, so the message above comes first.
            listed = {name: Listed(*tf.identity_n(list(pair))) for name, pair in listed.items()}
            k = tf.cast(parsed["k"], tf.int32)
        codes = [table.lookup(parsed[name]) for name, table in zip(self._context_columns, self.context, strict=True)]
        return Requests(
            listed,
            k,
            tf.where(tf.equal(parsed["now"], NO_TIME), tf.cast(tf.timestamp(), tf.int64), parsed["now"]),
            parsed["half_life_days"],
            tf.stack(codes, 1) if codes else tf.zeros([tf.size(k), 0], tf.int32),
            parsed["similar_to"],
            parsed["similar_to_entity"],
        )

    def _check(self, listed: dict[str, Listed], parsed: dict[str, tf.Tensor]) -> tf.Operation:
        k, now, shape = parsed["k"], parsed["now"], tf.shape(parsed["k"])
        lengths = {name: pair.lengths for name, pair in listed.items()}
        late = tf.reduce_any(tf.abs(listed["timestamp"].values) > LATEST_TIME)
        faults = {
            f"a call takes at most {MAX_BATCH} requests": tf.fill(shape, shape[0] > MAX_BATCH),
            f"`k` must be from 1 to {MAX_K}": (k < 1) | (k > MAX_K),
            "`half_life_days` must not be negative": parsed["half_life_days"] < 0,
            "`now` must be Unix time in seconds": tf.abs(now) > LATEST_TIME,
            "`timestamp` must be Unix time in seconds": tf.fill(shape, late),
        }
        for name in ("item_id", "candidates", "exclude", "filter", "shown", "cart", "target_action"):
            limit = REQUEST_FIELDS[name].limit
            faults[f"`{name}` takes at most {limit} values"] = lengths[name] > limit
        for name in ("entity", "action", "timestamp"):
            unequal = tf.not_equal(lengths[name], lengths["item_id"])
            needed = name == "entity" and self._several
            faults[f"`{name}` needs one value for each `item_id`"] = (
                unequal if needed else unequal & (lengths[name] > 0)
            )
        if self._several:
            unknown = tf.reduce_any(tf.equal(self.entities.lookup(listed["entity"].values), 0))
            faults[f"`entity` must be one of {self._entity_names}"] = tf.fill(shape, unknown)
            unknown = tf.equal(self.entities.lookup(parsed["similar_to_entity"]), 0)
            faults[f"`similar_to_entity` must be one of {self._entity_names}"] = unknown
        return require(faults)
