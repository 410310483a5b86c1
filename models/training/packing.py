"""Lays users' events out in rows of equal length."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from afra.schemas.sequences import Sequences

MAX_POSITIONS = 16_384  # in one step, however rare targets are


class Rows(NamedTuple):
    """[rows, length + 1] each. Column 0 only gives column 1 its previous event."""

    event: np.ndarray  # an index into the chunk, or -1 for padding
    reach: np.ndarray  # how many of the same user's events directly precede it
    wanted: np.ndarray  # whether the event is predicted here


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges [start, start + length), joined."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


def packed(
    chunk: Sequences, wanted: np.ndarray, length: int, overlap: int, targets: int, rng: np.random.Generator
) -> Iterator[Rows]:
    """Users end to end, shuffled and cut anew on each call, in batches of about `targets` wanted events.

    Each wanted event is predicted once. A row repeats the last `overlap` events of the one before, so that no
    prediction has less history than that because of a cut.
    """
    ends = np.flatnonzero(wanted)
    if not len(ends):
        return
    begins = ends - np.minimum(chunk.position[ends], length)
    opens = np.append(True, begins[1:] > ends[:-1])  # events far from any wanted one are left out
    starts, stops = begins[opens], ends[np.append(opens[1:], True)] + 1
    order = rng.permutation(len(starts))
    starts, sizes = starts[order], (stops - starts)[order]
    stride = length - overlap
    margins = (overlap + 1 + int(rng.integers(stride)), length)
    event = np.pad(spans(starts, sizes), margins, constant_values=-1)
    reach = np.pad(spans(np.zeros_like(sizes), sizes), margins)
    predicted = wanted[event] & (event >= 0)

    firsts, total = np.arange(0, len(event) - length, stride), np.cumsum(predicted)
    firsts = rng.permutation(firsts[total[firsts + length] > total[firsts + overlap]])
    steps = max(round(len(ends) / targets), -(-len(firsts) * length // MAX_POSITIONS), 1)
    columns = np.arange(length + 1)
    for batch in np.array_split(firsts, min(steps, len(firsts))):
        index = batch[:, None] + columns
        yield Rows(event[index], reach[index], predicted[index] & (columns > overlap))


def windows(chunk: Sequences, ends: np.ndarray, length: int, wanted: np.ndarray | None = None) -> Rows:
    """A row per event of `ends`, with its history to the left, as a request has it. Predicts those, or `wanted`."""
    history = np.minimum(chunk.position[ends], length)
    back = np.arange(min(history.max() + 1, length), -1, -1)
    real = back <= history[:, None]
    event = np.where(real, ends[:, None] - back, -1)
    predicted = real & (back == 0) if wanted is None else real & wanted[event] & (back < back[0])
    return Rows(event, np.maximum(chunk.position[ends, None] - back, 0), predicted)


def by_history(chunk: Sequences, ends: np.ndarray, size: int) -> list[np.ndarray]:
    """`ends` in groups of like history length, so that their windows hold little padding."""
    ordered = ends[np.argsort(chunk.position[ends], kind="stable")]
    return [ordered[start : start + size] for start in range(0, len(ordered), size)]
