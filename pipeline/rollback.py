"""Serves the training before the current one again, as a new version with today's stock."""

import logging
from dataclasses import replace

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from afra.pipeline.failures import plain_failures
from afra.pipeline.local import holding
from afra.pipeline.restock import check_answers, update_lists
from afra.schemas.catalogue import Catalogue
from afra.schemas.config.checks import suggest
from afra.schemas.errors import InputError
from afra.schemas.files import Location
from afra.schemas.metrics import METRICS_FILE, read_metrics
from afra.serving.release import export_for_serving, exported_with
from afra.storage.output import Output, copy
from afra.storage.registry import add_version, read_origin, served, withdraw, write_origin
from afra.storage.trainings import pushed_trainings, served_models

log = logging.getLogger(__name__)


def roll_back(folder: Location, name: str | None = None) -> UPath:
    """The new version of `name`, by default the last run's first model. The current training is withdrawn for good."""
    output = Output.at(folder)
    name = _chosen(output, name)
    with plain_failures(), holding(output), output.scratch() as scratch:
        current, earlier = _current_and_earlier(output, name)
        staged = scratch / name
        _export_with_todays_stock(earlier, current, staged)
        # No run made this version, so none may take it for its own work.
        write_origin(staged, msgspec.structs.replace(read_origin(staged), run=""))
        check_answers(output, staged)
        withdraw(output, name, read_origin(current))
        update_lists(output, {name: staged})
        return add_version(output, staged, output.serving(name))


def _chosen(output: Output, name: str | None) -> str:
    names = served_models(output)
    if not names:
        raise InputError(f"{output.folder} serves no model: expected the output folder of `afra run`")
    if name is None and len(names) > 1 and (output.folder / METRICS_FILE).exists():
        name = next(iter(read_metrics(output.folder).models))
    if name is None and len(names) > 1:
        raise InputError(f"{output.folder} serves {', '.join(names)}: name one with --model")
    if name is not None and name not in names:
        raise InputError(f"{output.folder} does not serve `{name}`; {suggest(name, names)}")
    return name or names[0]


def _current_and_earlier(output: Output, name: str) -> tuple[UPath, UPath]:
    current, trainings = served(output, name), pushed_trainings(output, name)
    place = next((number for number, training in enumerate(trainings) if current in training.versions), None)
    if current is None or place is None:
        raise InputError(f"{current} is damaged or was not pushed by AFRA: delete it, and the one before it is served")
    earlier = next((training for training in trainings[place + 1 :] if not training.withdrawn), None)
    if earlier is None:
        raise InputError(f"`{name}` has no earlier training to go back to; `afra versions` lists those that are kept")
    return current, earlier.versions[-1]


def _export_with_todays_stock(earlier: UPath, current: UPath, destination: UPath) -> None:
    if today := exported_with(current):
        try:
            export_for_serving(earlier, *today, destination)
            return
        except InputError as error:  # today's config has other entities or columns
            log.info("%s", error)
    if today and (own := exported_with(earlier)):
        log.info("%s was trained on other columns, so it keeps its own items and rules", earlier)
        export_for_serving(earlier, _with_stock(own[0], today[0]), own[1], destination)
    else:
        log.warning("%s is of format 1, and comes back with the stock that it had: run `afra refresh` now", earlier)
        copy(earlier, destination)


def _with_stock(catalogue: Catalogue, today: Catalogue) -> Catalogue:
    """An item is available if it is so today. If today's catalogue lacks the entity, the stock stays."""
    target = catalogue.target
    if target.name not in today.names:
        return catalogue
    stock = today.entities[today.names.index(target.name)]
    available = pc.is_in(target.ids, value_set=stock.ids.filter(pa.array(stock.available)))
    table = target.table.drop(["available"]) if target.has("available") else target.table
    restocked = replace(target, table=table.append_column("available", available))
    return replace(catalogue, entities=(restocked, *catalogue.entities[1:]))
