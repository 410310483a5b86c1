"""The drift check as a TFX component."""

from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.types.standard_artifacts import Examples, ExampleStatistics

from afra.components.job import Job
from afra.data.validation.drift import PROFILE_FILE, check_drift, profile
from afra.schemas.dataset import Dataset
from afra.schemas.files import locate, write_json


@component
def DriftCheck(
    job: Parameter[str], examples: InputArtifact[Examples], counts: OutputArtifact[ExampleStatistics]
) -> None:
    """Stops the run if the data has changed too much since the last accepted run."""
    config, output = Job.decode(job)
    now = profile(config, Dataset(locate(examples.uri)))
    check_drift(config.drift, output, now)
    write_json(locate(counts.uri) / PROFILE_FILE, now)
