"""Logs with a planted trend, and with none."""

import numpy as np

from afra.schemas.sequences import DAY, Part
from tests.builders import START, catalogue, items, sequences

DAYS, EVENTS_EACH = 8, 3
STORY_SECONDS = 2 * 3_600


def _log(starts, item, item_count):
    time = np.repeat(starts, EVENTS_EACH) + np.tile(np.arange(EVENTS_EACH) * 40, len(starts))
    part = np.where(time >= (DAYS - 1) * DAY, Part.TEST, Part.TRAIN)
    trained = int(item[part == Part.TRAIN].max()) + 1
    shop = catalogue(items("article", [f"a{n}" for n in range(item_count)], trained=trained))
    return shop, sequences(np.full(len(starts), EVENTS_EACH), item, time=START + time, part=part)


def news(users):
    """Every two hours brings three new stories, which each reader of that time reads, in any order."""
    rng = np.random.default_rng(0)
    starts = np.sort(rng.integers(0, DAYS * DAY, users))
    order = rng.permuted(np.tile(np.arange(EVENTS_EACH), (users, 1)), axis=1)
    item = (starts[:, None] // STORY_SECONDS * EVENTS_EACH + order).ravel()
    return _log(starts, item, item.max() + 1)


def noise(users, item_count):
    rng = np.random.default_rng(0)
    return _log(rng.integers(0, DAYS * DAY, users), rng.integers(0, item_count, users * EVENTS_EACH), item_count)
