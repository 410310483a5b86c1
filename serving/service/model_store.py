"""Keeps the newest version of each model in a folder loaded, as TF Serving does by default."""

import gc
import logging
from typing import NamedTuple

from upath import UPath

from afra.schemas.errors import InputError
from afra.schemas.model_card import is_whole, read_card, whole_versions
from afra.serving.client.recommender import Recommender

log = logging.getLogger(__name__)

_Contents = frozenset[tuple[str, int, str]]


class Served(NamedTuple):
    version: int
    model: Recommender
    contents: _Contents


class ModelStore:
    """`folder` is a run's output, its serving folder, one model's folder of versions, or one SavedModel."""

    def __init__(self, folder: UPath) -> None:
        self.folder = folder
        self.models: dict[str, Served] = {}
        self._broken: set[_Contents] = set()
        self.refresh()
        if not self.models:
            raise InputError(
                f"{folder} holds no model to serve: expected the --output of an `afra run` that pushed one"
            )

    def refresh(self) -> None:
        """A version replaces the served one only once it has answered; until then, and with none left, that stays."""
        self.folder.fs.invalidate_cache()
        for name, versions in self._offered().items():
            for version in reversed(versions):
                if self._take(name, version):
                    break

    def _offered(self) -> dict[str, list[UPath]]:
        if is_whole(self.folder):
            return {read_card(self.folder).name: [self.folder]}
        if versions := whole_versions(self.folder):
            return {self.folder.name: versions}
        parent = self.folder / "serving" if (self.folder / "serving").is_dir() else self.folder
        children = parent.iterdir() if parent.is_dir() else ()
        return {child.name: whole_versions(child) for child in children if not child.name.startswith(".")}

    def _take(self, name: str, folder: UPath) -> bool:
        files = folder.fs.find(folder.path, detail=True)
        contents = frozenset((path, info["size"], str(info.get("mtime"))) for path, info in files.items())
        if name in self.models and self.models[name].contents == contents:
            return True
        if contents in self._broken:
            return False
        try:
            model = Recommender(folder)
            model.recommend([{}])
        except Exception as error:  # a half-copied folder fails in many ways, and is tried again when it changes
            log.warning(f"Not serving {folder}: {error}")
            self._broken.add(contents)
            return False
        version = int(folder.name) if folder.name.isdecimal() else 1
        self.models = {**self.models, name: Served(version, model, contents)}
        gc.collect()  # a replaced graph is full of cycles, and an idle server would hold it for days
        log.info(f"Serving version {version} of {name}")
        return True
