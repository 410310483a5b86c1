"""Every user's list straight from an events table: builds the sequences in a temporary folder, then asks the model."""

import logging
import tempfile
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace
from upath import UPath

from afra.data.sequences.generate import generate
from afra.data.sources.files import input_files
from afra.data.sources.sources import plain_name
from afra.data.sources.tables import column_names
from afra.schemas.config.root import Config
from afra.schemas.config.tables import Events, Split
from afra.schemas.config_file import load_config, parse_config
from afra.schemas.dataset import Dataset
from afra.schemas.errors import InputError
from afra.schemas.files import Location, locate
from afra.schemas.model_card import ModelCard, read_card
from afra.schemas.request import DEFAULT_K
from afra.serving.batch.formats import writer_for
from afra.serving.batch.lists import write_lists
from afra.serving.client.recommender import find_model

log = logging.getLogger(__name__)


def write_lists_from_tables(
    model_dir: Location,
    output: Location,
    config_file: Location | None = None,
    events: Location | None = None,
    fields: Mapping[str, Any] | None = None,
) -> UPath:
    """`events` replaces the config's path. Without a config, its columns have the default names."""
    model, destination, shared = find_model(locate(model_dir)), locate(output), dict(fields or {})
    writer_for(destination)
    if config_file:
        config = load_config(config_file)
        config = replace(config, events=replace(config.events, path=str(locate(events or config.events.path))))
    elif events:
        config = _default_config(read_card(model), str(locate(events)))
    else:
        raise InputError("a list for every user needs a config or an events table")
    if destination.resolve() in {file.resolve() for file in input_files(config)}:
        raise InputError(f"{destination} is one of the input tables: choose another file for the lists")
    # Nothing is trained or tested here, so a log of one day with no test case is enough.
    config = replace(
        config,
        split=Split(leave_last=True),
        recommend=replace(config.recommend, actions=None),
        evaluation=replace(config.evaluation, min_cases=0),
    )
    with tempfile.TemporaryDirectory() as folder:
        dataset = Dataset(UPath(folder))
        generate(config, dataset)
        write_lists(model, dataset, destination, shared.pop("k", DEFAULT_K), shared.pop("now", None), fields=shared)
    return destination


def _default_config(card: ModelCard, path: str) -> Config:
    table = Events(path=path)
    present = set(map(plain_name, column_names(table, [table.user, table.item])))
    found = [name for name in ("action", *card.context) if plain_name(name) in present]
    if missing := [name for name in card.context if name not in found]:
        log.warning(f"{path} has no column {', '.join(missing)}: the lists are made without that context")
    events = {
        "path": path,
        "entity": "entity" if len(card.entities) > 1 else None,
        "action": "action" if "action" in found else None,
        "context": [name for name in card.context if name in found],
    }
    entities = dict.fromkeys(card.entities)
    return parse_config({"events": events, "entities": entities, "recommend": {"entity": card.entities[0]}})
