"""The numbered versions under serving/ and evaluated/. The folders say what is served: people roll back by hand."""

import logging
import time

from msgspec import Struct
from msgspec.structs import replace
from upath import UPath

from afra.schemas.errors import RefusedError
from afra.schemas.files import read_json, write_json
from afra.schemas.metrics import Metrics
from afra.schemas.model_card import is_whole, read_card, versions, whole_versions, write_card
from afra.storage.output import Output, copy, is_local, publish, remove

ORIGIN = "assets.extra/origin.json"
log = logging.getLogger(__name__)


class Origin(Struct):
    """Lets a repeated run recognise its own earlier work."""

    training: str = ""  # names one training, and stays through catching up and refreshing
    run: str = ""  # the digest of the inputs of the local run that pushed it


def read_origin(model: UPath) -> Origin:
    return read_json(model / ORIGIN, Origin) if (model / ORIGIN).exists() else Origin()


def write_origin(model: UPath, origin: Origin) -> None:
    write_json(model / ORIGIN, origin)


def served(output: Output, name: str) -> UPath | None:
    return next(reversed(whole_versions(output.serving(name))), None)


def twin(output: Output, name: str, version: UPath) -> UPath | None:
    """The model that a served version was when it was evaluated, unless that has been deleted."""
    found = output.evaluated(name) / str(read_card(version).evaluated_version)
    return found if is_whole(found) else None


def rival(output: Output, name: str) -> UPath | None:
    """What a new model must not be worse than."""
    if (version := served(output, name)) is None:
        return None
    if found := twin(output, name, version):
        return found
    # The served version has learned from more than its twin, and only times can show which cases are new to it.
    fair = read_card(version).learned_until is not None
    outcome = "the served version stands in" if fair else "the gate cannot compare with it"
    log.warning("%s has lost its twin under %s, so %s", version, output.evaluated(name), outcome)
    return version if fair else None


def require_blessed(metrics: Metrics) -> None:
    name, first = next(iter(metrics.models.items()))
    if not first.blessed:
        raise RefusedError(f"the gate refused `{name}`, so what is served stays: {first.reason}")


def keep_evaluated(output: Output, name: str, model: UPath) -> UPath:
    """Makes `model` the newest version under evaluated/, unless it is that already."""
    newest = next(reversed(whole_versions(output.evaluated(name))), None)
    if newest and _same_training(newest, model):
        return newest
    with output.scratch() as scratch:
        copy(model, scratch / name)
        return add_version(output, scratch / name, output.evaluated(name))


def push(output: Output, name: str, model: UPath, run: str = "") -> UPath:
    """Makes `model` the served version, unless it is that already. Its twin must be under evaluated/."""
    current = served(output, name)
    if current and _same_training(current, model):
        return current
    evaluated = next(
        found for found in reversed(whole_versions(output.evaluated(name))) if _same_training(found, model)
    )
    with output.scratch() as scratch:
        staged = scratch / name
        copy(model, staged)
        write_card(staged, replace(read_card(staged), evaluated_version=int(evaluated.name)))
        write_origin(staged, replace(read_origin(staged), run=run))
        return add_version(output, staged, output.serving(name))


def add_version(output: Output, staged: UPath, folder: UPath) -> UPath:
    """Numbered by the clock, so that a deleted version's number is not used again, and above the rest in any case."""
    taken = versions(output.serving(folder.name)) + versions(output.evaluated(folder.name))
    destination = folder / str(max([int(time.time()), *(int(version.name) + 1 for version in taken)]))
    unfinished = [] if is_local(folder) else set(versions(folder)) - set(whole_versions(folder))
    publish(staged, destination)
    for version in unfinished:
        remove(version)
    return destination


def _same_training(one: UPath, other: UPath) -> bool:
    return read_origin(one).training == read_origin(other).training != ""
