"""SequenceGen as one Beam pipeline: scatter by user, plan, order each bucket, build the catalogue, encode."""

import logging
from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton

from afra.data.sequences.encode import encode_bucket, save_codes
from afra.data.sequences.order import Bucket, order_bucket
from afra.data.sequences.plan import Plan, chunks, make_plan
from afra.data.sequences.profile import survey
from afra.data.sequences.reader import Intake, prepare
from afra.data.sequences.shard import scatter
from afra.data.sources.problems import describe
from afra.schemas.config.root import Config
from afra.schemas.dataset import Dataset
from afra.schemas.errors import InputError
from afra.schemas.summary import Summary, read_summary, write_summary

log = logging.getLogger(__name__)
_REFUSAL = "refusal.txt"


def local_pipeline() -> beam.Pipeline:
    return beam.Pipeline(argv=[])


def generate(config: Config, dataset: Dataset, make_pipeline: Callable[[], beam.Pipeline] = local_pipeline) -> Summary:
    """Writes the records, the catalogue and the summary. Data that cannot be trained on is an InputError."""
    scratch = dataset.folder / "scratch"
    for folder in (scratch, dataset.records_folder):
        if folder.exists():
            folder.fs.rm(folder.path, recursive=True)
        folder.mkdir(parents=True, exist_ok=True)
    try:
        intake = prepare(config, scratch)
        with make_pipeline() as pipeline:
            _build(pipeline, intake, dataset)
    except Exception:
        if (scratch / _REFUSAL).exists():
            raise InputError((scratch / _REFUSAL).read_text(encoding="utf-8")) from None
        raise
    finally:
        if scratch.exists():
            scratch.fs.rm(scratch.path, recursive=True)
    summary = read_summary(dataset)
    log.info(f"{summary.events:,} events of {summary.users:,} users; {summary.cases:,} test cases")
    for message in (*map(describe, summary.problems), *summary.warnings):
        log.warning(message)
    return summary


def _build(pipeline: beam.Pipeline, intake: Intake, dataset: Dataset) -> None:
    once = pipeline | "Once" >> beam.Create([None])
    scans = (
        pipeline
        | "Files" >> beam.Create(intake.tasks())
        | "Scatter" >> beam.Map(lambda task: _run(scatter, task, intake))
    )
    plan = AsSingleton(once | "Plan" >> beam.Map(lambda _, scans: _run(make_plan, scans, intake), AsList(scans)))
    buckets = AsList(
        scans
        | "Address" >> beam.FlatMap(lambda scan, plan: chunks(scan, plan), plan)
        | "ByBucket" >> beam.GroupByKey()
        | "Order" >> beam.Map(lambda keyed, plan: order_bucket(keyed, intake, plan), plan)
    )
    (
        once
        | "Catalogue"
        >> beam.FlatMap(lambda _, got, plan: _run(_write_catalogue, got, intake, plan, dataset), buckets, plan)
        | "Spread" >> beam.Reshuffle()
        | "Encode" >> beam.Map(lambda bucket, plan: encode_bucket(bucket, intake, plan, dataset), plan)
    )


def _write_catalogue(buckets: list[Bucket], intake: Intake, plan: Plan, dataset: Dataset) -> list[int]:
    catalogue, summary = survey(buckets, intake, plan)
    if summary.stops:
        raise InputError("\n".join(summary.stops))
    dataset.write_catalogue(catalogue)
    write_summary(dataset, summary)
    save_codes(catalogue, intake)
    return [bucket.number for bucket in buckets if bucket.users]


def _run(work: Callable[..., Any], element: Any, intake: Intake, *more: Any) -> Any:
    """A runner returns a worker's error as a stack trace in text, so the user's message travels by file."""
    try:
        return work(element, intake, *more)
    except InputError as error:
        (intake.scratch / _REFUSAL).write_text(str(error), encoding="utf-8", errors="replace")
        raise
