"""The baselines that the config does not name. They only count, so they share one step and one container."""

from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.types.standard_artifacts import Examples

from afra.components.artifacts import BaselineModels, dataset_in
from afra.components.job import Job
from afra.models.training.scheduled import train_model
from afra.schemas.files import locate


@component
def Baselines(job: Parameter[str], examples: InputArtifact[Examples], trained: OutputArtifact[BaselineModels]) -> None:
    """Trains each of the job's models."""
    decoded = Job.decode(job)
    for name in decoded.config.models:
        config = decoded.only(name).config
        train_model(config, name, dataset_in(examples), decoded.output, locate(trained.uri) / name)
