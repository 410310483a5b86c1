"""Every item with its features, and the vocabularies of actions and context.

Whatever only held-out events name comes last in its table or vocabulary. `Catalogue.trained` cuts it off, so the
evaluated model never learns of it, and the codes in the sequences hold for both catalogues.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NO_TIME = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Lists:
    """A list of codes per item: item i has `codes[offsets[i]:offsets[i + 1]]`."""

    offsets: np.ndarray
    codes: np.ndarray

    @property
    def owners(self) -> np.ndarray:
        """The item that each code belongs to."""
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), np.diff(self.offsets))


@dataclass(frozen=True)
class Vocabulary:
    values: tuple[str, ...] = ()
    trained: int = 0  # how many of them the events trained on hold

    def cut(self) -> Vocabulary:
        return replace(self, values=self.values[: self.trained])


@dataclass(frozen=True)
class Items:
    """One entity. `table` has a row per item; all columns but `id` are optional, and their cells may be null.

    id, name: string. created: int64 Unix seconds. available: bool. vector: list<float32>, all of one length.
    members: list<int32>, rows of `member_entity`. categorical:<column>: list<string>. numeric:<column>: float32.
    text:<column>: string. For rules alone, and no features: label:<column>: list<string>; number:<column>: float64.
    """

    name: str
    table: pa.Table
    trained: int  # how many rows a table or the events trained on name
    member_entity: str | None = None
    has_table: bool = False  # other than the event log itself: then an id that it lacks is not for sale

    def __len__(self) -> int:
        return self.table.num_rows

    def has(self, column: str) -> bool:
        return column in self.table.column_names

    def columns(self, kind: str) -> list[str]:
        """The names of the `categorical`, `numeric`, `text`, `label` or `number` columns."""
        return [name.removeprefix(f"{kind}:") for name in self.table.column_names if name.startswith(f"{kind}:")]

    @cached_property
    def ids(self) -> pa.Array:
        return self._array("id")

    @property
    def created(self) -> np.ndarray:
        return self._filled("created", NO_TIME)

    @property
    def available(self) -> np.ndarray:
        return self._filled("available", True)

    @property
    def members(self) -> Lists:
        cells = self._array("members")
        return Lists(_offsets(cells), cells.flatten().to_numpy())

    def categorical(self, column: str) -> tuple[list[str], Lists]:
        """A `categorical` or `label` column's distinct values, and each item's codes into them."""
        cells = self._array(f"label:{column}" if self.has(f"label:{column}") else f"categorical:{column}")
        encoded = cells.flatten().dictionary_encode()
        return encoded.dictionary.to_pylist(), Lists(_offsets(cells), encoded.indices.to_numpy())

    def first_codes(self, column: str) -> np.ndarray:
        """Each item's first value in a categorical column, as a code; -1 for none."""
        cells = self.categorical(column)[1]
        return np.append(cells.codes, -1).astype(np.int32)[np.where(np.diff(cells.offsets) > 0, cells.offsets[:-1], -1)]

    def numeric(self, column: str) -> np.ndarray:
        """A `numeric` or `number` column, with NaN for an empty cell."""
        return self._filled(f"number:{column}" if self.has(f"number:{column}") else f"numeric:{column}", np.nan)

    def text(self, column: str) -> pa.Array:
        """Strings, with "" for an empty cell."""
        return self._array(f"text:{column}").fill_null("")

    def vectors(self) -> np.ndarray:
        """[items, dimensions], with zeros for an item that has none."""
        cells = self._array("vector")
        lengths = np.diff(_offsets(cells))
        result = np.zeros((len(self), lengths.max(initial=0)), np.float32)
        result[lengths > 0] = cells.flatten().to_numpy().reshape(-1, max(result.shape[1], 1))
        return result

    def _array(self, column: str) -> pa.Array:
        chunks = self.table[column]
        return chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()

    def _filled(self, column: str, default: float) -> np.ndarray:
        if not self.has(column):
            return np.full(len(self), default)
        return self._array(column).fill_null(default).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Catalogue:
    """`entities` starts with the recommended one. Items are numbered from 1 across them, and 0 is an unknown item."""

    entities: tuple[Items, ...]
    actions: Vocabulary
    context: dict[str, Vocabulary]
    timed: bool
    baskets: bool = False  # a user's events of one instant are a set, whose order says nothing
    negative_actions: tuple[str, ...] = ()  # those of `actions` that are never a target, such as a return

    @property
    def target(self) -> Items:
        return self.entities[0]

    @property
    def names(self) -> list[str]:
        return [entity.name for entity in self.entities]

    @cached_property
    def first_numbers(self) -> np.ndarray:
        """The number of each entity's first item, and then one past the last item's."""
        return np.cumsum([1, *map(len, self.entities)], dtype=np.int32)

    @property
    def size(self) -> int:
        """How many item numbers there are, 0 included."""
        return int(self.first_numbers[-1])

    def numbers(self, entity: np.ndarray, item: np.ndarray) -> np.ndarray:
        numbers = self.first_numbers[entity] + item
        return np.where(numbers < self.first_numbers[entity + 1], numbers, 0).astype(np.int32)

    def trained(self) -> Catalogue:
        entities = tuple(replace(entity, table=entity.table.slice(0, entity.trained)) for entity in self.entities)
        context = {column: vocabulary.cut() for column, vocabulary in self.context.items()}
        actions = self.actions.cut()
        negative = tuple(action for action in self.negative_actions if action in actions.values)
        return replace(self, entities=entities, actions=actions, context=context, negative_actions=negative)


def _offsets(cells: pa.ListArray) -> np.ndarray:
    lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
