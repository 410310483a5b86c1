"""Users' events in order, as flat arrays: what one TFRecord holds, and what every later step works on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import pyarrow as pa

MICROSECONDS = 10**6  # in a second
HOUR = 3_600
DAY = 86_400
LEAVE_LAST_TARGETS = 3  # a user needs one each for training, validation and the test
MISSING = -1  # the code of an empty action or context cell
EVENT_ARRAYS = ("entity", "item", "action", "time", "context", "basket", "value", "scripted", "target", "part")


class Part(IntEnum):
    """Never falls along a user's events.

    With `leave_last`, VALIDATION starts at the validation event and TEST at the case. With `test_days`, TEST is the
    test period and all else is TRAIN, from which a trainer holds out its own validation users for a while.
    """

    TRAIN = 0
    VALIDATION = 1
    TEST = 2


@dataclass(frozen=True)
class Sequences:
    """Whole users, each with at least one event. Codes index the catalogue's entities, items and vocabularies."""

    users: pa.Array  # [users] string
    lengths: np.ndarray  # [users] int32
    entity: np.ndarray  # [events] int8
    item: np.ndarray  # [events] int32, a row of that entity's table
    action: np.ndarray  # [events] int32
    time: np.ndarray  # [events] int64 Unix seconds; zeros in a log without times
    context: np.ndarray  # [events, context columns] int32
    basket: np.ndarray  # [events] int32; a basket's events are neighbours, share a time, and share this number
    value: np.ndarray  # [events] float32, what the event was worth; NaN where the log does not say
    scripted: np.ndarray  # [events] bool: made by a crawler or the like, so nothing learns from it
    target: np.ndarray  # [events] bool: of the recommended entity, with an action that counts
    part: np.ndarray  # [events] int8

    def __len__(self) -> int:
        return len(self.item)

    @cached_property
    def starts(self) -> np.ndarray:
        """[users] the index of each user's first event."""
        return np.cumsum(self.lengths, dtype=np.int64) - self.lengths

    @cached_property
    def user(self) -> np.ndarray:
        """[events] the index of each event's user."""
        return np.repeat(np.arange(len(self.lengths), dtype=np.int32), self.lengths)

    @cached_property
    def position(self) -> np.ndarray:
        """[events] how many of the same user's events come before each."""
        return (np.arange(len(self)) - self.starts[self.user]).astype(np.int32)

    @cached_property
    def basket_start(self) -> np.ndarray:
        """[events] the index of the first event of each one's basket, which is where its history ends."""
        opens = (self.position == 0) | (self.basket != np.roll(self.basket, 1))
        return np.maximum.accumulate(np.where(opens, np.arange(len(self)), 0))

    def where(self, keep: np.ndarray) -> Sequences:
        """The events marked in `keep`, without the users who have none left."""
        if keep.all():
            return self
        lengths = np.bincount(self.user[keep], minlength=len(self.lengths)).astype(np.int32)
        arrays = {name: getattr(self, name)[keep] for name in EVENT_ARRAYS}
        return Sequences(self.users.filter(pa.array(lengths > 0)), lengths[lengths > 0], **arrays)

    @staticmethod
    def join(blocks: Sequence[Sequences]) -> Sequences:
        arrays = {name: np.concatenate([getattr(b, name) for b in blocks]) for name in ("lengths", *EVENT_ARRAYS)}
        return Sequences(pa.concat_arrays([block.users for block in blocks]), **arrays)

    def to_bytes(self) -> bytes:
        """An Arrow stream of one row, with each array as a list cell."""
        arrays = {name: pa.array(getattr(self, name).ravel()) for name in ("lengths", *EVENT_ARRAYS)}
        cells = {name: pa.ListArray.from_arrays([0, len(a)], a) for name, a in {"users": self.users, **arrays}.items()}
        row, sink = pa.RecordBatch.from_pydict(cells), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, row.schema) as writer:
            writer.write_batch(row)
        return sink.getvalue().to_pybytes()

    @staticmethod
    def from_bytes(record: bytes) -> Sequences:
        row = pa.ipc.open_stream(record).read_next_batch()
        arrays = {name: row[name].values.to_numpy(zero_copy_only=False) for name in ("lengths", *EVENT_ARRAYS)}
        events = len(arrays["item"])
        arrays["context"] = arrays["context"].reshape(events, len(arrays["context"]) // max(events, 1))
        return Sequences(row["users"].values, **arrays)
