"""TFX's artifacts and metadata store on this machine. They are only a cache, so what is damaged or outdated goes."""

import logging
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from msgspec import DecodeError, Struct, json
from upath import UPath

from afra.schemas.model_card import versions
from afra.storage.output import Output, remove

# A team's own pipeline may keep its steps' folders beside these.
_OWN_STEP = re.compile(
    "SequenceGen|DriftCheck|Baselines|ExportBaselines|Evaluator|Publisher|BatchLists|Verdict"
    "|(Trainer|Export|CatchUp|FinalExport|Pusher)-.+"
)
_RESULTS_KEPT = 3  # of each step, on the same tables
log = logging.getLogger(__name__)


class _Manifest(Struct):
    tables: str
    sizes: dict[str, int] = {}  # of each file of a finished step, by path


class StepCache:
    def __init__(self, output: Output, database: Path, tables: str) -> None:
        """`tables` is their digest. Every step depends on them, so with new tables nothing is worth keeping."""
        self._work, self._database = output.work, database
        self._file = database.with_name("cache.json")
        self._manifest = self._stored(tables) or self._cleared(tables)

    def note_finished(self, step: str) -> None:
        """Records the sizes of the files that the step has just written."""
        for results in self._results(self._work / step):
            self._manifest.sizes |= _sizes(results[-1])
        self._save()

    def drop_older_results(self) -> None:
        """For the end of a run. TFX repeats a step whose result is gone."""
        for step in self._steps():
            for results in self._results(step):
                for result in results[:-_RESULTS_KEPT]:
                    for path in _sizes(result):
                        self._manifest.sizes.pop(path, None)
                    remove(result)
            remove(step / ".system")
        self._save()

    def _stored(self, tables: str) -> _Manifest | None:
        try:
            manifest = json.decode(self._file.read_bytes(), type=_Manifest)
        except (FileNotFoundError, DecodeError, UnicodeDecodeError):
            return None
        if manifest.tables != tables or not manifest.sizes:
            return None
        sizes = {path: size for step in self._steps() for path, size in _sizes(step).items()}
        damaged = [path for path, size in manifest.sizes.items() if sizes.get(path) != size]
        if not _is_sound(self._database):
            damaged.append(str(self._database))
        if damaged:
            log.warning("%s is damaged or missing. It is only a cache, so every step is repeated.", damaged[0])
        return None if damaged else manifest

    def _cleared(self, tables: str) -> _Manifest:
        self._file.unlink(missing_ok=True)  # first, so that clearing is taken up again after a kill
        for file in self._database.parent.glob(f"{self._database.name}*"):  # with SQLite's journal
            file.unlink()
        for step in self._steps():
            remove(step)
        return _Manifest(tables)

    def _save(self) -> None:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        written = self._file.with_suffix(".partial")
        written.write_bytes(json.encode(self._manifest))
        written.replace(self._file)

    def _steps(self) -> list[UPath]:
        return [folder for folder in _children(self._work) if _OWN_STEP.fullmatch(folder.name)]

    def _results(self, step: UPath) -> Iterator[list[UPath]]:
        """For each of the step's outputs, TFX's numbered folders, oldest first."""
        return filter(None, (versions(output) for output in _children(step) if output.name != ".system"))


def _children(folder: UPath) -> list[UPath]:
    return list(folder.iterdir()) if folder.is_dir() else []


def _sizes(folder: UPath) -> dict[str, int]:
    folder.fs.invalidate_cache()
    return {path: info["size"] for path, info in folder.fs.find(folder.path, detail=True).items()}


def _is_sound(database: Path) -> bool:
    if not (database.exists() and database.stat().st_size):
        return False
    try:
        with closing(sqlite3.connect(database)) as connection:
            return connection.execute("PRAGMA quick_check").fetchone() == ("ok",)
    except sqlite3.DatabaseError:
        return False
