"""The parts of the live service, and the chores that keep them current."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from upath import UPath

from afra.data.sequences.records import read_blocks
from afra.schemas.catalogue import Catalogue
from afra.schemas.dataset import Dataset
from afra.schemas.errors import InputError
from afra.schemas.files import is_local
from afra.schemas.sequences import Sequences
from afra.serving.service import journal
from afra.serving.service.backend import Backend
from afra.serving.service.customers import Customers
from afra.serving.service.handover_writer import HandoverWriter
from afra.serving.service.metrics import Metrics
from afra.serving.service.model_store import ModelStore
from afra.serving.service.replica import Replica
from afra.serving.service.run_log import RunLog
from afra.serving.service.stores.redis_store import RedisStore
from afra.serving.service.stores.sqlite_store import SqliteStore
from afra.serving.service.stores.store import Change, Store, StoreError
from afra.storage.handover import Deletions, Handover
from afra.storage.logs import newest_log
from afra.storage.memory import release_memory
from afra.storage.output import Output

log = logging.getLogger(__name__)

_WAITING_WRITES = 1_000
_LOG_RETRY_SECONDS = 60


class Service:
    """`store` is a Redis URL or an SQLite file; by default a file in the output folder, if that can be written."""

    def __init__(self, folder: UPath, store: str | None = None, backend: str | None = None) -> None:
        self.metrics, self.stopping = Metrics(), threading.Event()
        self.models = ModelStore(folder, Backend(backend) if backend else None)
        self._output = _output_of(folder)
        self._handover = Handover(self._output.live) if self._output else None
        writable = self._handover if self._handover and _may_write(self._handover.folder) else None
        self.store = _open_store(store, writable)
        self.store_is_up = self.store is not None
        if self.store is None:
            log.warning(f"Events are refused: no store can be kept in {folder}, and no --store is given")
        elif writable is None:
            log.warning(f"Events are not handed to the next run: {folder} is not a run's output that can be written")
        self._handover_writer = HandoverWriter(self.store, writable) if self.store else None
        self._handed_over = time.monotonic()
        # Changes are made one after another, so that a user's last list is never recorded after they are forgotten.
        self.writer, self._waiting = ThreadPoolExecutor(1), threading.Semaphore(_WAITING_WRITES)
        self._failures: dict[str, str] = {}
        self._replaced = False
        self._tried_log: tuple[UPath | None, float] = None, 0.0  # the folder, and when to read it again
        self.replica = Replica(RunLog(self.models.get().items.catalogue, (), Deletions({}, {}), 0), self.store)
        self._try("read the run's log", self._follow_log)
        self._try("reach the store", self._follow_store)

    @property
    def writable_store(self) -> Store:
        if self.store is None:
            raise StoreError("there is none: serve a run's output folder that can be written, or give --store")
        return self.store

    @property
    def customers(self) -> Customers:
        return Customers(self.writable_store)

    def write_later(self, write: Callable[[], None]) -> None:
        """For what nobody waits for, and what may be lost when the store is down or behind."""

        def run() -> None:
            self._waiting.release()
            with suppress(StoreError):
                write()

        if self._waiting.acquire(blocking=False):
            self.writer.submit(run)

    def follow_runs(self) -> None:
        """Takes up new versions and a new log. The loaded ones go on answering through any fault."""
        if self._replaced:  # a step later, when no call uses the old ones any more
            release_memory()  # a graph is full of cycles, and an idle server would hold it for days
            self._replaced = False
        self._try(f"look for new versions in {self.models.folder}", self._follow_models)
        self._try("read the run's log", self._follow_log)

    def keep_store(self) -> None:
        if not (self._handover_writer and self._try("reach the store", self._follow_store)):
            return
        if self._try("hand events over to the next run", self._handover_writer.step):
            self._handed_over = time.monotonic()

    def report(self) -> None:
        """Sets the gauges."""
        metrics, now = self.metrics, time.time()
        metrics.store_up.set(self.store_is_up)
        metrics.handover_age.set(time.monotonic() - self._handed_over if self.store else 0)
        for name, served in self.models.models.items():
            card = served.model.card
            metrics.model_version.labels(name).set(served.version)
            metrics.model_age.labels(name).set(now - (card.evaluated_version or served.version))
            if card.learned_until is not None:
                metrics.data_age.labels(name).set(now - card.learned_until)

    def close(self) -> None:
        self.writer.shutdown(cancel_futures=True)
        if self.store and self._handover_writer:
            self._try("hand events over to the next run", self._handover_writer.close)
            self.store.close()

    def _try(self, what: str, chore: Callable[[], None]) -> bool:
        """Logs a failure once, and not every second that it lasts."""
        try:
            chore()
        except Exception as error:
            if self._failures.get(what) != str(error) and not self.stopping.is_set():
                log.warning(f"Cannot {what}: {error}")
            self._failures[what] = str(error)
            return False
        self._failures.pop(what, None)
        return True

    def _follow_store(self) -> None:
        if self.store:
            try:
                self.store.tidy()
                self.replica.catch_up(self.store.head())
            except Exception:
                self.store_is_up = False
                raise
            if not self.store_is_up:
                log.info("The store answers again")
            self.store_is_up = True

    def _follow_models(self) -> None:
        if self.models.refresh():
            self._replaced = True
            self._retire_stock()

    def _retire_stock(self) -> None:
        """Where new versions agree with posted stock, the shop's table has caught up, and it rules again."""
        stock, models = self.replica.stock, self.models.models.values()
        differing = {item for served in models for ids in served.stock_fields(stock).values() for item in ids}
        if agreed := {item: available for item, available in stock.items() if item not in differing}:
            entry = journal.encode(journal.StockChanged(retired=agreed))
            self.writable_store.write(Change(retire=agreed, entry=entry))

    def _follow_log(self) -> None:
        dataset = newest_log(self._output) if self._output else None
        if dataset is None or self._handover is None:
            return
        tried, again_at = self._tried_log
        if dataset.folder == tried and time.monotonic() < again_at:
            return
        self._tried_log = dataset.folder, time.monotonic() + _LOG_RETRY_SECONDS
        catalogue, deletions = _without_content(Dataset(dataset.folder).catalogue), self._handover.deletions()
        replica = Replica(RunLog(catalogue, self._blocks(dataset), deletions, int(dataset.folder.name)), self.store)
        replica.stock = self.replica.stock  # in case the store is down
        with suppress(StoreError):
            replica.catch_up()
        self.replica, self._tried_log = replica, (dataset.folder, math.inf)
        log.info(f"Read the histories of {len(replica.log):,} users from {dataset.folder}")
        self._replaced |= tried is not None

    def _blocks(self, dataset: Dataset) -> Iterator[Sequences]:
        for block in read_blocks(dataset.record_files):
            if self.stopping.is_set():
                raise InterruptedError("the service is stopping")
            yield block


def _output_of(folder: UPath) -> Output | None:
    """The run's output that this folder is, or that it lies in as `serving`, a model or a version."""
    if (folder / "serving").is_dir():
        return Output.at(folder)
    outputs = (Output.at(inner.parent) for inner in (folder, *list(folder.parents)[:2]) if inner.name == "serving")
    return next((output for output in outputs if newest_log(output)), None)


def _may_write(folder: UPath) -> bool:
    if not is_local(folder):
        return True
    with suppress(OSError):
        folder.mkdir(exist_ok=True)
    return os.access(folder.path, os.W_OK)


def _open_store(location: str | None, handover: Handover | None) -> Store | None:
    if location and location.startswith(("redis://", "rediss://", "unix://")):
        return RedisStore(location)
    if location and "://" in location:
        raise InputError("--store: expected a redis:// or rediss:// URL, or the path of an SQLite file")
    try:
        if location:
            return SqliteStore(Path(location))
        if handover and is_local(handover.folder):
            return SqliteStore(Path(handover.folder.path) / "store.sqlite")
    except StoreError as error:
        if location:
            raise InputError(f"--store: {error}") from None
        log.warning(error)
    return None


def _without_content(catalogue: Catalogue) -> Catalogue:
    """Vectors and texts can take gigabytes, and only the model needs them."""
    entities = []
    for entity in catalogue.entities:
        heavy = [name for name in entity.table.column_names if name == "vector" or name.startswith("text:")]
        entities.append(replace(entity, table=entity.table.drop(heavy)))
    return replace(catalogue, entities=tuple(entities))
