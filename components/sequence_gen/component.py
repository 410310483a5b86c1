"""SequenceGen as a TFX component."""

import json
from functools import partial

import apache_beam as beam
from tfx.dsl.component.experimental.annotations import BeamComponentParameter, OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.types.standard_artifacts import Examples

from afra.components.artifacts import dataset_in
from afra.components.job import Job
from afra.data.digests import TableDigests, table_digests, write_digests
from afra.data.sequences.generate import generate
from afra.schemas.dataset import SPLIT


@component(use_beam=True)
def SequenceGen(
    job: Parameter[str],
    examples: OutputArtifact[Examples],
    cache_key: Parameter[str] = "",
    beam_pipeline: BeamComponentParameter[beam.Pipeline] = None,
) -> None:
    """Reads the tables into records and a catalogue. `cache_key` is their digests, where those are known already."""
    (config, output), dataset = Job.decode(job), dataset_in(examples)
    digests = TableDigests.parse(cache_key) if cache_key else table_digests(config, output)
    make_pipeline = partial(beam.Pipeline, options=beam_pipeline.options)
    generate(config, dataset, make_pipeline, handover=output.live, cache=output.text_cache)
    write_digests(dataset, digests)
    examples.split_names = json.dumps([SPLIT])
