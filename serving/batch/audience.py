"""The audience of some items: the customers who are most likely to want one of them.

The model gives the items' `chance` of being a customer's next event, against the whole catalogue. Of two customers
with one chance, the one who comes more often is more likely to get to them. So `score` is the chance of at least one
hit in as many events as the customer made lately. The model speaks of the next event alone and a campaign runs for
weeks, so the customer's own rate of hits has a say too.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from afra.data.sequences.generate import local_pipeline
from afra.schemas.dataset import Dataset
from afra.schemas.errors import InputError
from afra.schemas.sequences import DAY, Sequences
from afra.serving.batch.every_user import Question, answers
from afra.serving.batch.formats import scratch_beside, write_table
from afra.serving.client.recommender import Recommender

HALF_LIFE_DAYS = 60  # of an event, as a sign that its customer still comes
OWN_SHARE = 1 / 3
OWN_LIMIT = 4  # times what the model expects, which knows that nobody buys a second sofa

SCHEMA = pa.schema({"user_id": pa.string(), "rank": pa.int32(), "score": pa.float64(), "chance": pa.float32()})
_UNRANKED = SCHEMA.remove(1)


def write_audience(
    model: Recommender,
    dataset: Dataset,
    destination: UPath,
    items: Sequence[str],
    size: int,
    log_end: int,
    fields: Mapping[str, Any] | None = None,
    make_pipeline: Callable[[], beam.Pipeline] = local_pipeline,
) -> None:
    """The best `size` customers, as of `log_end`, the time of the log's last event (0 without times).

    `fields` go into every request, and may give another `now`.
    """
    items = list(dict.fromkeys(items))
    # A campaign may well be for an item that is about to be back in stock.
    shared = {**(fields or {}), "chance_of": items, "available": items}
    now = shared.pop("now", log_end + 1 if dataset.catalogue.timed else int(time.time()))
    listed = dict(model.recommend([{**shared, "k": len(items), "now": now, "seen": "keep"}])[0])
    if missing := [item for item in items if item not in listed]:
        raise InputError(
            f"{model.card.name} cannot recommend `{missing[0]:.100}`: it does not know that id, or the item is "
            "created later, and needs a later --now"
        )
    is_wanted = pc.is_in(dataset.catalogue.target.ids, pa.array(items))
    rows = partial(_score_rows, log_end, np.flatnonzero(is_wanted))
    with scratch_beside(destination) as scratch:
        question = Question(len(items), now, shared, rows, _UNRANKED)
        best = _best(answers(model, dataset, question, scratch, make_pipeline), size)
        ranked = best.add_column(1, SCHEMA.field("rank"), pa.array(np.arange(1, len(best) + 1, dtype=np.int32)))
        write_table(ranked.to_batches(), SCHEMA, scratch, destination)


def recent_events(block: Sequences, log_end: int, item_rows: np.ndarray) -> np.ndarray:
    """[2, users] the number of each one's events, and of their hits on these items. The older count less."""
    weight = 0.5 ** ((log_end - block.time) / (HALF_LIFE_DAYS * DAY))
    is_hit = block.target & np.isin(block.item, item_rows)
    return np.stack([np.bincount(block.user, weight), np.bincount(block.user, weight * is_hit)])


def audience_scores(chance: np.ndarray, events: np.ndarray, own_hits: np.ndarray) -> np.ndarray:
    """The chance that a Poisson count of hits is above 0."""
    by_model = events * chance
    expected = (1 - OWN_SHARE) * by_model + OWN_SHARE * np.minimum(own_hits, OWN_LIMIT * by_model)
    return -np.expm1(-expected)


def _score_rows(
    log_end: int, item_rows: np.ndarray, block: Sequences, users: np.ndarray, _: np.ndarray, scores: np.ndarray
) -> pa.Table:
    """Without the customers to whom none of the items may be shown, as under `seen: drop`."""
    chance = scores.sum(1)
    score = audience_scores(chance, *recent_events(block, log_end, item_rows)[:, users])
    return pa.table([block.users.take(users).cast(pa.string()), score, chance], schema=_UNRANKED).filter(chance > 0)


def _best(batches: Iterable[pa.RecordBatch], size: int) -> pa.Table:
    """Holds about twice `size` rows at a time. Ties go to the earlier id."""

    def cut(table: pa.Table) -> pa.Table:
        return table.take(pc.sort_indices(table, [("score", "descending"), ("user_id", "ascending")])[:size])

    kept = _UNRANKED.empty_table()
    for batch in batches:
        kept = pa.concat_tables([kept, pa.Table.from_batches([batch])])
        if len(kept) > 2 * size:
            kept = cut(kept)
    return cut(kept)
