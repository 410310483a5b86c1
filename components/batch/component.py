"""Every user's list as a TFX component."""

import logging
from functools import partial

import apache_beam as beam
from msgspec.structs import replace
from tfx.dsl.component.experimental.annotations import BeamComponentParameter, InputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.types.standard_artifacts import Examples

from afra.components.artifacts import dataset_in
from afra.components.job import Job
from afra.schemas.config.operations import Batch
from afra.serving.batch.published import publish_lists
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
    batch = decoded.config.batch or Batch()
    name = batch.model or decoded.first_model
    if (model := served(decoded.output, name)) is None:
        log.warning("No lists are written, since no version of `%s` is served", name)
        return
    make_pipeline = partial(beam.Pipeline, options=beam_pipeline.options)
    publish_lists(decoded.output, replace(batch, model=name), model, dataset_in(examples), make_pipeline)
