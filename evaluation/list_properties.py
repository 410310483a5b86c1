"""Freshness and diversity. Each takes lists [cases, models, length] and gives [sum and count, models]."""

import numpy as np

from afra.models.features.interaction_stats import LONG_AGO
from afra.schemas.config.root import Config
from afra.schemas.sequences import DAY


def run_column(config: Config) -> str | None:
    """The column whose values should not follow each other in a list."""
    if config.recommend.max_run:
        return config.recommend.max_run.column
    columns = config.entities[config.recommend.entity].categorical
    return next((name for name in ("creator", "brand") if name in columns), None)


def ages(lists: np.ndarray, now: np.ndarray, release_times: np.ndarray) -> np.ndarray:
    """In days, of the listed items that anything dates."""
    dated = (lists >= 0) & (release_times[lists] != LONG_AGO)
    days = np.maximum(now[:, None, None] - release_times[lists], 0) / DAY
    return np.stack([days.sum(axis=(0, 2), where=dated), dated.sum(axis=(0, 2))])


def longest_runs(lists: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each list's longest run of neighbours that share a code."""
    values = np.where(lists >= 0, codes[lists], -1)
    continues = np.zeros(lists.shape, bool)
    continues[..., 1:] = (values[..., 1:] == values[..., :-1]) & (values[..., 1:] >= 0)
    place = np.arange(lists.shape[2])
    run_start = np.maximum.accumulate(np.where(continues, 0, place), axis=2)
    filled = (lists >= 0).any(axis=2)
    return np.stack([(place - run_start + 1).max(axis=2).sum(axis=0, where=filled), filled.sum(axis=0)])


def changes(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The share of each list that the list of the visit before did not hold."""
    listed = after >= 0
    new = listed & (after[..., None] != before[..., None, :]).all(axis=3)
    sizes = listed.sum(axis=2)
    return np.stack([(new.sum(axis=2) / np.maximum(sizes, 1)).sum(axis=0), (sizes > 0).sum(axis=0)])
