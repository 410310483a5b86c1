"""The events that a model may learn from, a chunk at a time so that memory stays flat."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from afra.schemas.catalogue import Catalogue
from afra.schemas.sequences import Part, Sequences

CHUNK_EVENTS = 2_000_000

Reader = Callable[[np.random.Generator | None], Iterator[Sequences]]  # shuffles its blocks when given a generator


class TrainingData:
    """Chunks hold item numbers in `item`, and action and context codes that start at 1, with 0 for unknown."""

    def __init__(self, read: Reader, catalogue: Catalogue, history: tuple[str, ...] | None, last_part: Part) -> None:
        self._read, self._catalogue, self.last_part = read, catalogue, last_part
        self._in_history = np.array([history is None or name in history for name in catalogue.names])
        self._only_chunk: Sequences | None = None
        self._left_out = pa.array([], pa.string())

    def without(self, users: pa.Array) -> "TrainingData":
        """The same, less the events of these users."""
        rest = copy(self)
        rest._left_out = users
        return rest

    def chunks(self, rng: np.random.Generator | None = None) -> Iterator[Sequences]:
        """The events to learn from."""
        for chunk in self.chunks_with_validation(rng):
            yield chunk.where((chunk.part <= self.last_part) & ~of_users(chunk, self._left_out))

    def chunks_with_validation(self, rng: np.random.Generator | None = None) -> Iterator[Sequences]:
        if self._only_chunk is not None:
            yield self._only_chunk
            return
        blocks: list[Sequences] = []
        whole = True
        for block in self._read(rng):
            if sum(map(len, blocks)) >= CHUNK_EVENTS:
                yield Sequences.join(blocks)
                blocks, whole = [], False
            blocks.append(self._numbered(block))
        chunk = Sequences.join(blocks)
        if whole and rng is None:
            self._only_chunk = chunk
        yield chunk

    def _numbered(self, block: Sequences) -> Sequences:
        catalogue = self._catalogue
        in_reach = block.part <= max(self.last_part, Part.VALIDATION)
        block = block.where(in_reach & self._in_history[block.entity] & ~block.scripted)
        sizes = np.array([len(vocabulary.values) for vocabulary in catalogue.context.values()], np.int32)
        return replace(
            block,
            item=catalogue.numbers(block.entity, block.item),
            action=np.where(block.action < len(catalogue.actions.values), block.action + 1, 0),
            context=np.where(block.context < sizes, block.context + 1, 0),
        )


def of_users(chunk: Sequences, users: pa.Array) -> np.ndarray:
    """[events] whether the event is of one of these users."""
    return np.repeat(pc.is_in(chunk.users, users).to_numpy(zero_copy_only=False), chunk.lengths)
