"""The Evaluator as a TFX component, the step that publishes what it found, and the one that passes the verdict."""

from collections.abc import Mapping
from typing import Any, ClassVar

from tfx.dsl.component.experimental.annotations import InputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.dsl.components.base.base_beam_component import BaseBeamComponent
from tfx.dsl.components.base.base_beam_executor import BaseBeamExecutor
from tfx.dsl.components.base.executor_spec import BeamExecutorSpec
from tfx.types import Artifact, Channel, ComponentSpec
from tfx.types.component_spec import ChannelParameter, ExecutionParameter
from tfx.types.standard_artifacts import Examples, ExampleStatistics, Model, ModelBlessing, ModelEvaluation
from tfx.utils.path_utils import serving_model_dir

from afra.components.job import Job
from afra.data.validation.drift import PROFILE_FILE, Profile, accept
from afra.evaluation.evaluate import evaluate
from afra.schemas.dataset import Dataset
from afra.schemas.files import locate, read_json, write_json
from afra.schemas.metrics import METRICS_FILE, REPORT_FILE, read_metrics
from afra.storage.output import remove
from afra.storage.registry import keep_evaluated, require_blessed, rival

_MODELS_FILE = "models.json"  # where the models that were scored lie
Artifacts = dict[str, list[Artifact]]


class Executor(BaseBeamExecutor):
    def Do(self, input_dict: Artifacts, output_dict: Artifacts, exec_properties: dict[str, Any]) -> None:
        config, output = Job.decode(exec_properties["job"])
        names = list(config.models)
        models = {name: locate(serving_model_dir(input_dict[f"model_{n}"][0].uri)) for n, name in enumerate(names)}
        rivals = {name: found for name in names if (found := rival(output, name))}
        dataset, destination = Dataset(locate(input_dict["examples"][0].uri)), locate(output_dict["evaluation"][0].uri)
        metrics = evaluate(config, dataset, models, rivals, destination, self._make_beam_pipeline)
        write_json(destination / _MODELS_FILE, {name: str(model) for name, model in models.items()})
        for number, name in enumerate(names):
            [blessing], result = output_dict[f"blessing_{number}"], metrics.models[name]
            blessing.set_int_custom_property("blessed", int(result.blessed))
            write_json(locate(blessing.uri) / ("BLESSED" if result.blessed else "NOT_BLESSED"), result.reason)


class _Spec(ComponentSpec):
    PARAMETERS: ClassVar = {"job": ExecutionParameter(type=str), "cache_key": ExecutionParameter(type=str)}
    INPUTS: ClassVar = {"examples": ChannelParameter(type=Examples)}
    OUTPUTS: ClassVar = {"evaluation": ChannelParameter(type=ModelEvaluation)}


class Evaluator(BaseBeamComponent):
    """Scores `models`, one of them of the popularity kind, on the same cases, and gives each a blessing.

    Vertex takes one channel per input, so each model is an input of its own, which `@component` cannot declare.
    """

    SPEC_CLASS = _Spec
    EXECUTOR_SPEC = BeamExecutorSpec(Executor)

    def __init__(self, job: Job, examples: Channel, models: Mapping[str, Channel], cache_key: str = "") -> None:
        self._numbers = {name: number for number, name in enumerate(models)}
        inputs = {f"model_{number}": models[name] for name, number in self._numbers.items()}
        outputs = {f"blessing_{number}": Channel(type=ModelBlessing) for number in self._numbers.values()}

        class Spec(_Spec):
            INPUTS: ClassVar = _Spec.INPUTS | {key: ChannelParameter(type=Model) for key in inputs}
            OUTPUTS: ClassVar = _Spec.OUTPUTS | {key: ChannelParameter(type=ModelBlessing) for key in outputs}

        channels = {"examples": examples, "evaluation": Channel(type=ModelEvaluation), **inputs, **outputs}
        super().__init__(Spec(job=job.only(*models).encode(), cache_key=cache_key, **channels))

    def blessing(self, name: str) -> Channel:
        return self.outputs[f"blessing_{self._numbers[name]}"]


@component
def Publisher(job: Parameter[str], evaluation: InputArtifact[ModelEvaluation]) -> None:
    """Copies the models as they were scored, the metrics and the report into the output folder."""
    output, found = Job.decode(job).output, locate(evaluation.uri)
    for name, model in read_json(found / _MODELS_FILE, dict[str, str]).items():
        keep_evaluated(output, name, locate(model))
        remove(output.checkpoints(name))
    for file in (REPORT_FILE, METRICS_FILE):
        output.write(output.folder / file, (found / file).read_bytes())


@component
def Verdict(
    job: Parameter[str], evaluation: InputArtifact[ModelEvaluation], counts: InputArtifact[ExampleStatistics]
) -> None:
    """Fails the job if the gate refused the first model. Otherwise the next run's data is compared with this run's."""
    require_blessed(read_metrics(locate(evaluation.uri)))
    accept(Job.decode(job).output, read_json(locate(counts.uri) / PROFILE_FILE, Profile))
