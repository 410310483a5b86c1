"""The drift check as a TFX component."""

from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.types.standard_artifacts import Examples

from afra.components.artifacts import DataProfile, dataset_in
from afra.components.job import Job
from afra.data.drift.check import check_drift
from afra.data.drift.profile import PROFILE_FILE, profile
from afra.schemas.files import locate, write_json


@component
def DriftCheck(job: Parameter[str], examples: InputArtifact[Examples], counts: OutputArtifact[DataProfile]) -> None:
    """Stops the run if the data has changed too much since the last accepted run."""
    config, output = Job.decode(job)
    checked = check_drift(config, output, profile(config, dataset_in(examples)))
    write_json(locate(counts.uri) / PROFILE_FILE, checked)
