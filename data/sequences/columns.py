"""A bucket's events as columns of numbers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from afra.data.sources.engine import connect


@dataclass
class EventColumns:
    """An array per role. A role with text has codes into `values[role]`, and MISSING for an empty cell."""

    arrays: dict[str, np.ndarray]
    values: dict[str, pa.Array]

    def __len__(self) -> int:
        return len(self.arrays["user"])

    def __contains__(self, role: str) -> bool:
        return role in self.arrays

    def __getitem__(self, role: str) -> np.ndarray:
        return self.arrays[role]

    def __setitem__(self, role: str, array: np.ndarray) -> None:
        self.arrays[role] = array

    def take(self, rows: np.ndarray) -> EventColumns:
        return EventColumns({role: array[rows] for role, array in self.arrays.items()}, self.values)

    def text(self, role: str, rows: np.ndarray) -> pa.Array:
        codes = self[role][rows]
        return self.values[role].take(pa.array(codes, mask=codes < 0))

    def sorted_by(self, *roles: str) -> EventColumns:
        """By user, and then by those of `roles` that there are.

        Sorting plain numbers is several times quicker than sorting rows. So the user, the first role's leading bits and
        the row are packed into one, and only the rows that are then still tied are sorted by all their keys.
        """
        row_bits, user_bits = len(self).bit_length(), int(self["user"].max()).bit_length()
        first = self[roles[0]] - np.int64(self[roles[0]].min())
        first_bits = 63 - row_bits - user_bits
        first >>= max(int(first.max()).bit_length() - first_bits, 0)
        packed = np.sort((self["user"].astype(np.int64) << first_bits | first) << row_bits | np.arange(len(self)))
        order, leading = packed & (2**row_bits - 1), packed >> row_bits
        tied = in_runs(np.append(True, leading[1:] != leading[:-1]))
        if len(tied):
            keys = {role: self[role][order[tied]] for role in ("user", *roles) if role in self}
            with connect() as database:
                rows = database.from_arrow(pa.table({**keys, "row": order[tied]}))
                order[tied] = rows.order(", ".join(f'"{role}"' for role in keys)).select('"row"').fetchnumpy()["row"]
        return self.take(order)

    def changes(self, *roles: str) -> np.ndarray:
        """[events] whether each differs from the one before in any of those `roles` that there are."""
        found = np.arange(len(self)) == 0
        for role in roles:
            if role in self:
                found[1:] |= self[role][1:] != self[role][:-1]
        return found


def in_runs(opens: np.ndarray) -> np.ndarray:
    """The rows that lie in runs of two or more, given which rows open a run."""
    return np.flatnonzero(~(opens & np.append(opens[1:], True)))


def spread(reduce: np.ufunc, array: np.ndarray, opens: np.ndarray) -> np.ndarray:
    """For each row, the reduction of `array` over its run."""
    return reduce.reduceat(array, np.flatnonzero(opens))[np.cumsum(opens) - 1]
