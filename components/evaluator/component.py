"""The Evaluator as a TFX component, the step that publishes what it found, and the one that ends the run."""

from collections.abc import Mapping
from typing import Any, ClassVar

from tfx.dsl.component.experimental.annotations import InputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.dsl.components.base.base_beam_component import BaseBeamComponent
from tfx.dsl.components.base.base_beam_executor import BaseBeamExecutor
from tfx.dsl.components.base.executor_spec import BeamExecutorSpec
from tfx.types import Channel, ComponentSpec
from tfx.types.component_spec import ChannelParameter, ExecutionParameter
from tfx.types.standard_artifacts import Examples, Model, ModelBlessing, ModelEvaluation

from afra.components.artifacts import Artifacts, BaselineModels, DataProfile, dataset_in, model_in, set_blessing
from afra.components.job import Job
from afra.data.digests import digest, read_digests
from afra.data.drift.check import accept
from afra.data.drift.profile import PROFILE_FILE, Profile
from afra.evaluation.evaluate import evaluate
from afra.evaluation.publishing import note_scored_models, publish_evaluation, require_blessed, served_versions
from afra.schemas.files import locate, read_json
from afra.schemas.metrics import read_metrics
from afra.storage.logs import keep_log
from afra.storage.pruning import prune


class Executor(BaseBeamExecutor):
    def Do(self, input_dict: Artifacts, output_dict: Artifacts, exec_properties: dict[str, Any]) -> None:
        config, output = Job.decode(exec_properties["job"])
        own = {name: number for number, name in enumerate(config.models) if f"model_{number}" in input_dict}
        models = {name: model_in(input_dict[f"model_{number}"][0]) for name, number in own.items()}
        models |= {name: locate(input_dict["baselines"][0].uri) / name for name in config.models if name not in own}
        dataset, destination = dataset_in(input_dict["examples"][0]), locate(output_dict["evaluation"][0].uri)
        served = served_versions(output, list(own))
        metrics = evaluate(config, dataset, models, served, destination, self._make_beam_pipeline, output.folder)
        note_scored_models(destination, models)
        for name, number in own.items():
            result = metrics.models[name]
            set_blessing(output_dict[f"blessing_{number}"][0], result.blessed, result.reason)


class _Spec(ComponentSpec):
    PARAMETERS: ClassVar = {"job": ExecutionParameter(type=str), "cache_key": ExecutionParameter(type=str)}
    INPUTS: ClassVar = {
        "examples": ChannelParameter(type=Examples),
        "baselines": ChannelParameter(type=BaselineModels, optional=True),
    }
    OUTPUTS: ClassVar = {"evaluation": ChannelParameter(type=ModelEvaluation)}


class Evaluator(BaseBeamComponent):
    """Scores `models` on the same cases, and gives each a blessing. One model must be of the popularity kind.

    With `baselines`, the job's other models are scored too, and lie in that artifact. Vertex takes one channel per
    input, so each of `models` is an input of its own, which `@component` cannot declare.
    """

    SPEC_CLASS = _Spec
    EXECUTOR_SPEC = BeamExecutorSpec(Executor)

    def __init__(
        self,
        job: Job,
        examples: Channel,
        models: Mapping[str, Channel],
        cache_key: str = "",
        baselines: Channel | None = None,
    ) -> None:
        self._numbers = {name: number for number, name in enumerate(models)}
        inputs = {f"model_{number}": models[name] for name, number in self._numbers.items()}
        outputs = {f"blessing_{number}": Channel(type=ModelBlessing) for number in self._numbers.values()}

        class Spec(_Spec):
            INPUTS: ClassVar = _Spec.INPUTS | {key: ChannelParameter(type=Model) for key in inputs}
            OUTPUTS: ClassVar = _Spec.OUTPUTS | {key: ChannelParameter(type=ModelBlessing) for key in outputs}

        scored = job.only(*models, *(job.config.models if baselines else ()))
        channels = {"examples": examples, "evaluation": Channel(type=ModelEvaluation), **inputs, **outputs}
        super().__init__(Spec(job=scored.encode(), cache_key=cache_key, baselines=baselines, **channels))

    def blessing(self, name: str) -> Channel:
        return self.outputs[f"blessing_{self._numbers[name]}"]


@component
def Publisher(
    job: Parameter[str], evaluation: InputArtifact[ModelEvaluation], examples: InputArtifact[Examples] = None
) -> None:
    """Copies what was scored into the output folder, and `examples` too, which the live service starts from."""
    decoded = Job.decode(job)
    publish_evaluation(decoded.output, locate(evaluation.uri))
    if examples:
        dataset = dataset_in(examples)
        keep_log(decoded.output, dataset, digest(read_digests(dataset), decoded.for_training().encode()))


@component
def Verdict(
    job: Parameter[str], evaluation: InputArtifact[ModelEvaluation], counts: InputArtifact[DataProfile]
) -> None:
    """Prunes old versions, and fails the job if the gate refused the first model.

    If that model or its fallback is served, the next run's data is compared with this run's.
    """
    (config, output), metrics = Job.decode(job), read_metrics(locate(evaluation.uri))
    first = next(iter(metrics.models.values()))
    if first.blessed or first.fallback:
        accept(output, read_json(locate(counts.uri) / PROFILE_FILE, Profile))
    prune(output, metrics.models, config.keep.trainings)
    require_blessed(output, metrics)
