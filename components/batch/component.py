"""Every user's list as a TFX component."""

import logging
from functools import partial

import apache_beam as beam
from tfx.dsl.component.experimental.annotations import BeamComponentParameter, InputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.types.standard_artifacts import Examples

from afra.components.job import Job
from afra.schemas.config.operations import Batch
from afra.schemas.dataset import Dataset
from afra.schemas.files import locate
from afra.serving.batch.lists import write_lists
from afra.storage.output import publish
from afra.storage.registry import served

log = logging.getLogger(__name__)


@component(use_beam=True)
def BatchLists(
    job: Parameter[str],
    examples: InputArtifact[Examples],
    beam_pipeline: BeamComponentParameter[beam.Pipeline] = None,
) -> None:
    """Asks the version now served, so that the lists follow today's events even on a day when the gate refuses."""
    decoded = Job.decode(job)
    batch, output = decoded.config.batch or Batch(), decoded.output
    name = batch.model or decoded.first_model
    if (model := served(output, name)) is None:
        log.warning("No lists are written, since no version of `%s` is served", name)
        return
    dataset = Dataset(locate(examples.uri))
    make_pipeline = partial(beam.Pipeline, options=beam_pipeline.options)
    destination = output.lists(batch.format)
    with output.scratch() as scratch:  # so that a killed run leaves its parts where the next one clears them
        write_lists(model, dataset, scratch / destination.name, batch.k, make_pipeline=make_pipeline)
        publish(scratch / destination.name, destination)
