"""Keeps the output folder's size bounded. Only what AFRA wrote is deleted, and nothing that a rollback needs."""

import re
import time
from collections.abc import Iterable

from upath import UPath

from afra.schemas.model_card import CARD, GRAPH_FILE, is_whole, versions, whole_versions
from afra.storage.output import Output, remove
from afra.storage.registry import ORIGIN
from afra.storage.trainings import PushedTraining, pushed_trainings, served_models

_NEWEST_KEPT = 2  # a server answers from the version before the newest until it has loaded that
_UPLOAD_SECONDS = 3600  # an unfinished version younger than this may be another machine's upload
_CURVES_KEPT = 30


def prune(output: Output, names: Iterable[str], trainings: int) -> None:
    """Leaves each of these models the newest version of its last `trainings`, and what those were when evaluated."""
    names = list(names)
    for name in names:
        _prune_served(output, name, trainings)
    cards = [training.card for name in served_models(output) for training in pushed_trainings(output, name)]
    needed = {(card.name, str(card.evaluated_version)) for card in cards}
    for name in names:
        for version in whole_versions(output.evaluated(name))[:-_NEWEST_KEPT]:
            if (name, version.name) not in needed and (version / ORIGIN).exists():
                _remove_version(version)
        _remove_unfinished(output.evaluated(name))
        _prune_curves(output.tensorboard / name)


def _prune_served(output: Output, name: str, count: int) -> None:
    trainings = pushed_trainings(output, name)
    kept = whole_versions(output.serving(name))[-_NEWEST_KEPT:]
    kept += [training.versions[-1] for training in _last(trainings, count)]
    for training in trainings:
        for version in training.versions:
            if version not in kept:
                _remove_version(version)
    _remove_unfinished(output.serving(name))


def _last(trainings: list[PushedTraining], count: int) -> list[PushedTraining]:
    """Withdrawn trainings take no place from those that a rollback can serve."""
    withdrawn = [training for training in trainings[:count] if training.withdrawn]
    return withdrawn + [training for training in trainings if not training.withdrawn][:count]


def _remove_version(version: UPath) -> None:
    """The graph first, so that a version whose removal is cut short is not taken for a whole one."""
    remove(version / GRAPH_FILE)
    remove(version)


def _remove_unfinished(folder: UPath) -> None:
    for version in versions(folder):
        if not is_whole(version) and (version / CARD).exists() and int(version.name) < time.time() - _UPLOAD_SECONDS:
            remove(version)


def _prune_curves(folder: UPath) -> None:
    """A training's folder is named by a digest, and TensorBoard's files by their time."""
    files = sorted(folder.glob("*/events.out.tfevents.*"), key=lambda file: file.name, reverse=True)
    curves = dict.fromkeys(file.parent for file in files if re.fullmatch("[0-9a-f]{16}", file.parent.name))
    for curve in list(curves)[_CURVES_KEPT:]:
        remove(curve)
