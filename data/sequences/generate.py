"""SequenceGen: the steps of ingestion as one Beam pipeline."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton
from upath import UPath

from afra.data.sequences.ingestion import Engine, write_dataset
from afra.data.sequences.reader import prepare
from afra.data.sources.problems import describe
from afra.schemas.config.root import Config
from afra.schemas.dataset import Dataset
from afra.schemas.errors import worker_errors
from afra.schemas.summary import Summary, read_summary

log = logging.getLogger(__name__)


class _Promise(NamedTuple):
    collection: beam.PCollection
    view: type  # how a later step takes it as a side input


class BeamEngine(Engine):
    def __init__(self, pipeline: beam.Pipeline) -> None:
        self._start = pipeline | "Start" >> beam.Create([None])

    def once(self, name: str, step: Callable[..., Any], *results: _Promise) -> _Promise:
        sides = [view(collection) for collection, view in results]
        return _Promise(self._start | name >> beam.Map(lambda _, *values: step(*values), *sides), AsSingleton)

    def each(self, name: str, step: Callable[..., Any], tasks: _Promise, *results: _Promise) -> _Promise:
        sides = [view(collection) for collection, view in results]
        done = (
            tasks.collection
            | f"{name}/Tasks" >> beam.FlatMap(lambda listed: listed)
            | f"{name}/Spread" >> beam.Reshuffle()
            | name >> beam.Map(lambda task, *values: step(task, *values), *sides)
        )
        return _Promise(done, AsList)


def local_pipeline() -> beam.Pipeline:
    return beam.Pipeline(argv=[])


def generate(
    config: Config,
    dataset: Dataset,
    make_pipeline: Callable[[], beam.Pipeline] = local_pipeline,
    handover: UPath | None = None,
    cache: UPath | None = None,
) -> Summary:
    """Writes the records, the catalogue and the summary. Data that cannot be trained on is an InputError.

    `handover` is the folder in which `afra serve` leaves the events that it took in, and the users to forget.
    `cache` is a folder that keeps encoded texts from run to run.
    """
    scratch = dataset.folder / "scratch"
    for folder in (scratch, dataset.records_folder):
        if folder.exists():
            folder.fs.rm(folder.path, recursive=True)
        folder.mkdir(parents=True, exist_ok=True)
    try:
        reader = prepare(config, scratch, handover)
        with worker_errors(), make_pipeline() as pipeline:
            write_dataset(BeamEngine(pipeline), reader, dataset, cache)
    finally:
        if scratch.exists():
            scratch.fs.rm(scratch.path, recursive=True)
    summary = read_summary(dataset)
    log.info(f"{summary.events:,} events of {summary.users:,} users; {summary.cases:,} test cases")
    for message in (*map(describe, summary.problems), *summary.warnings):
        log.warning(message)
    return summary
