"""Batch jobs straight from an events table: each builds the sequences in a temporary folder, then asks the model."""

import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace
from upath import UPath

from afra.data.sequences.generate import generate
from afra.data.sources.files import input_files
from afra.data.sources.names import plain_name
from afra.data.sources.tables import column_names
from afra.schemas.config.root import Config
from afra.schemas.config.tables import Events, Split
from afra.schemas.config_file import load_config, parse_config
from afra.schemas.dataset import Dataset
from afra.schemas.errors import InputError
from afra.schemas.files import Location, locate
from afra.schemas.model_card import ModelCard, read_card
from afra.schemas.summary import Summary
from afra.serving.batch.audience import write_audience
from afra.serving.batch.formats import check_destination
from afra.serving.batch.lists import write_lists
from afra.serving.client.recommender import Recommender, find_model

log = logging.getLogger(__name__)

_OPTIONAL_ROLES = ("action", "basket", "value", "quantity")  # without a config, each is the column of its own name


def write_lists_from_tables(
    model_dir: Location,
    output: Location,
    config_file: Location | None = None,
    events: Location | None = None,
    fields: Mapping[str, Any] | None = None,
) -> UPath:
    """`events` replaces the config's path. Without a config, its columns have the default names."""
    model, destination, shared = find_model(locate(model_dir)), locate(output), dict(fields or {})
    with _sequences(_config(model, config_file, events), destination) as (dataset, _):
        write_lists(model, dataset, destination, shared.pop("k", None), shared.pop("now", None), fields=shared)
    return destination


def write_audience_from_tables(
    model_dir: Location,
    output: Location,
    items: Sequence[str],
    size: int,
    config_file: Location | None = None,
    events: Location | None = None,
    fields: Mapping[str, Any] | None = None,
) -> UPath:
    model, destination = Recommender(model_dir), locate(output)
    with _sequences(_config(model.folder, config_file, events), destination) as (dataset, summary):
        write_audience(model, dataset, destination, items, size, summary.last_time or 0, fields)
    return destination


@contextmanager
def _sequences(config: Config, destination: UPath) -> Iterator[tuple[Dataset, Summary]]:
    check_destination(destination)
    if destination.resolve() in {file.resolve() for file in input_files(config)}:
        raise InputError(f"{destination} is one of the input tables: choose another file to write")
    # Nothing is trained or tested here, so a log of one day with no test case is enough.
    config = replace(
        config,
        split=Split(leave_last=True),
        recommend=replace(config.recommend, actions=None),
        evaluation=replace(config.evaluation, min_cases=0),
    )
    with tempfile.TemporaryDirectory() as folder:
        dataset = Dataset(UPath(folder))
        yield dataset, generate(config, dataset)


def _config(model: UPath, config_file: Location | None, events: Location | None) -> Config:
    if not config_file:
        if not events:
            raise InputError("asking about every user needs a config or an events table")
        return _default_config(read_card(model), str(locate(events)))
    config = load_config(config_file)
    if not events:
        return config
    query = None if config.events.in_warehouse else config.events.query
    table = replace(config.events, path=str(locate(events)), query=query, database=None, bigquery=None)
    return replace(config, events=table)


def _default_config(card: ModelCard, path: str) -> Config:
    table = Events(path=path)
    present = set(map(plain_name, column_names(table, [table.user, table.item])))
    if missing := [name for name in card.context if plain_name(name) not in present]:
        log.warning(f"{path} has no column {', '.join(missing)}: the model is asked without that context")
    events = {
        "path": path,
        "entity": "entity" if len(card.entities) > 1 else None,
        "context": [name for name in card.context if name not in missing],
        **{role: role for role in _OPTIONAL_ROLES if role in present and role not in card.context},
    }
    recommend = {"entity": card.entities[0], "negative_actions": card.signature.negative_actions or None}
    return parse_config({"events": events, "entities": dict.fromkeys(card.entities), "recommend": recommend})
