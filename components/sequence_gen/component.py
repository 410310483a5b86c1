"""SequenceGen as a TFX component."""

import json
from functools import partial

import apache_beam as beam
from tfx.dsl.component.experimental.annotations import BeamComponentParameter, OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.types.standard_artifacts import Examples

from afra.components.job import Job
from afra.data.digests import data_digest
from afra.data.sequences.generate import generate
from afra.schemas.dataset import SPLIT, Dataset
from afra.schemas.files import locate

DIGEST_FILE = "digest.txt"


@component(use_beam=True)
def SequenceGen(
    job: Parameter[str],
    examples: OutputArtifact[Examples],
    cache_key: Parameter[str] = "",
    beam_pipeline: BeamComponentParameter[beam.Pipeline] = None,
) -> None:
    """Reads the tables into records and a catalogue. `cache_key` is their `data_digest`, where it is known already."""
    config, dataset = Job.decode(job).config, Dataset(locate(examples.uri))
    inputs = cache_key or data_digest(config)
    generate(config, dataset, partial(beam.Pipeline, options=beam_pipeline.options))
    (dataset.folder / DIGEST_FILE).write_text(inputs)
    examples.split_names = json.dumps([SPLIT])
