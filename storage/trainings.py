"""A model's served versions, grouped by the training that they came from. Each refresh adds a version to one."""

import logging
from collections import defaultdict
from dataclasses import dataclass

from upath import UPath

from afra.schemas.errors import InputError
from afra.schemas.model_card import ModelCard, read_card, whole_versions
from afra.storage.output import Output
from afra.storage.registry import Origin, is_withdrawn, read_origin

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PushedTraining:
    versions: list[UPath]  # oldest first
    card: ModelCard  # this and the origin are the newest version's
    origin: Origin
    withdrawn: bool

    @property
    def evaluated_at(self) -> int:
        """Unix seconds. A rollback gives an old training a new version, but leaves this as it was."""
        return self.card.evaluated_version or int(self.versions[0].name)


def served_models(output: Output) -> list[str]:
    folder = output.folder / "serving"
    listed = folder.fs.ls(folder.path, detail=False) if folder.exists() else []
    names = {path.rstrip("/").rpartition("/")[2] for path in listed}
    return sorted(name for name in names if whole_versions(output.serving(name)))


def pushed_trainings(output: Output, name: str) -> list[PushedTraining]:
    """Newest first. A version that cannot be read, or that AFRA did not push, is in none."""
    groups: dict[str, list[tuple[UPath, ModelCard, Origin]]] = defaultdict(list)
    for version in whole_versions(output.serving(name)):
        try:
            card, origin = read_card(version), read_origin(version)
        except InputError as error:
            log.warning("%s", error)
            continue
        if origin.training:
            groups[origin.training].append((version, card, origin))
    trainings = []
    for group in groups.values():
        _, card, origin = group[-1]
        versions = [version for version, _, _ in group]
        trainings.append(PushedTraining(versions, card, origin, is_withdrawn(output, name, origin)))
    return sorted(trainings, key=lambda training: (training.evaluated_at, int(training.versions[0].name)), reverse=True)
