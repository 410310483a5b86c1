"""Small whole numbers for the users and items of a timeline, so that counting them is indexing an array."""

from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

import numpy as np

from afra.models.live.timeline import NONE

Key = TypeVar("Key", bound=Hashable)


class Codes(Generic[Key]):
    """Numbers keys from 0 in the order that they come, so nothing may depend on which code a key has."""

    def __init__(self, keys: list[Key]) -> None:
        self._start_with(keys)

    def __len__(self) -> int:
        return len(self._keys)

    def add(self, keys: Sequence[Key]) -> np.ndarray:
        for key in keys:
            if key not in self._codes:
                self._codes[key] = len(self._keys)
                self._keys.append(key)
        return np.array([self._codes[key] for key in keys])

    def find(self, key: Key) -> int | None:
        return self._codes.get(key)

    def find_or_spare(self, keys: Sequence[Key]) -> list[int]:
        """An unknown key gets a code of its own, past all the others, that is not remembered."""
        return [self._codes.get(key, spare) for spare, key in enumerate(keys, len(self))]

    def keys(self, codes: np.ndarray) -> list[Key]:
        return [self._keys[code] for code in codes.tolist()]

    def keep_only(self, codes: np.ndarray) -> None:
        """Forgets every other key, and renumbers these in place."""
        self._start_with(self.keys(renumber(codes)))

    def _start_with(self, keys: list[Key]) -> None:
        self._keys, self._codes = keys, {key: code for code, key in enumerate(keys)}


def renumber(codes: np.ndarray) -> np.ndarray:
    """Numbers the codes from 0 without gaps, in place, and returns what each number was before."""
    used = np.flatnonzero(np.bincount(codes[codes != NONE]))
    new_code = np.full(used.max(initial=0) + 2, NONE)  # NONE indexes the last entry
    new_code[used] = np.arange(len(used))
    codes[:] = new_code[codes]
    return used
