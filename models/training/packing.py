"""Lays users' events out in rows of equal length.

Training uses sequence packing (Krell and others 2021): users lie end to end in a row, so that a short history wastes
no columns on padding, and the attention mask keeps them apart.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from afra.schemas.sequences import Sequences

PADDING = -1


class Rows(NamedTuple):
    """Each is [rows, length + 1]. Column 0 is never predicted: it only gives column 1 its previous event."""

    event: np.ndarray  # an index into the chunk, or PADDING
    history_length: np.ndarray  # how many of the same user's events directly precede it, in this row or before it
    loss_mask: np.ndarray  # whether the event is predicted here


def packed_rows(
    chunk: Sequences,
    wanted: np.ndarray,
    length: int,
    overlap: int,
    targets_per_batch: int,
    max_rows: int,
    rng: np.random.Generator,
) -> Iterator[Rows]:
    """One pass that predicts each `wanted` event once, in batches with about the same number of them.

    The users are shuffled and put on one tape, which is cut into rows at a random offset. A row repeats the last
    `overlap` events of the one before, so that no prediction has less history than that because of a cut.
    """
    if not wanted.any():
        return
    stride = length - overlap
    event, history_length = _tape(chunk, wanted, length, rng)
    margins = (overlap + 1 + int(rng.integers(stride)), length)
    event, history_length = np.pad(event, margins, constant_values=PADDING), np.pad(history_length, margins)
    predicted = wanted[event] & (event != PADDING)

    row_starts, predicted_so_far = np.arange(0, len(event) - length, stride), np.cumsum(predicted)
    targets = predicted_so_far[row_starts + length] - predicted_so_far[row_starts + overlap]
    order = rng.permutation(np.flatnonzero(targets))
    batches = max(round(targets.sum() / targets_per_batch), -(-len(order) // max_rows), 1)
    columns = np.arange(length + 1)
    for first, end in pairwise(_even_cuts(targets[order], batches)):
        places = row_starts[order[first:end], None] + columns
        yield Rows(event[places], history_length[places], predicted[places] & (columns > overlap))


def _tape(chunk: Sequences, wanted: np.ndarray, length: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The events within `length` before a wanted one, in shuffled stretches, and each one's place in its stretch."""
    targets = np.flatnonzero(wanted)
    earliest_read = targets - np.minimum(chunk.position[targets], length)
    opens_stretch = np.append(True, earliest_read[1:] > targets[:-1])
    closes_stretch = np.append(opens_stretch[1:], True)
    starts = earliest_read[opens_stretch]
    sizes = targets[closes_stretch] + 1 - starts
    order = rng.permutation(len(starts))
    starts, sizes = starts[order], sizes[order]
    place_in_stretch = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.repeat(starts, sizes) + place_in_stretch, place_in_stretch


def _even_cuts(targets: np.ndarray, batches: int) -> np.ndarray:
    """The bounds of at most so many runs of rows with about equal sums of `targets`, from 0 to the number of rows."""
    before = np.cumsum(targets) - targets
    return np.unique([*np.searchsorted(before, np.arange(batches) * targets.sum() / batches), len(targets)])


def request_rows(chunk: Sequences, events: np.ndarray, length: int) -> Rows:
    """A row that predicts each of `events` from the user's events before its basket, as a request would."""
    rows = user_rows(chunk, chunk.basket_start[events], length, np.zeros(len(chunk), bool))
    rows.event[:, -1], rows.loss_mask[:, -1] = events, True
    return rows


def user_rows(chunk: Sequences, ends: np.ndarray, length: int, wanted: np.ndarray) -> Rows:
    """A row that ends with each of `ends`, is padded on the left, and predicts the `wanted` events in it."""
    history = np.minimum(chunk.position[ends], length)
    steps_back = np.arange(min(history.max() + 1, length), -1, -1)
    is_real = steps_back <= history[:, None]
    event = np.where(is_real, ends[:, None] - steps_back, PADDING)
    loss_mask = is_real & wanted[event] & (steps_back < steps_back[0])
    return Rows(event, np.maximum(chunk.position[ends, None] - steps_back, 0), loss_mask)


def by_history_length(chunk: Sequences, events: np.ndarray, size: int) -> list[np.ndarray]:
    """`events` in groups of `size` with like history lengths, so that their rows hold little padding."""
    ordered = events[np.argsort(chunk.position[events], kind="stable")]
    return [ordered[start : start + size] for start in range(0, len(ordered), size)]
