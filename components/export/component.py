"""The steps that make SavedModels of trained weights, with the config's serving rules."""

from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.types.standard_artifacts import Examples, Model, ModelBlessing, ModelEvaluation

from afra.components.artifacts import BaselineModels, dataset_in, model_in, set_blessing
from afra.components.job import Job
from afra.evaluation.final_export import export_fallback, final_export
from afra.evaluation.publishing import scored_models
from afra.schemas.files import locate
from afra.schemas.metrics import read_metrics
from afra.serving.release import Rules, export_version


@component
def Export(
    job: Parameter[str], examples: InputArtifact[Examples], trained: InputArtifact[Model], model: OutputArtifact[Model]
) -> None:
    """The model that is evaluated. It knows no item that only the test events name."""
    rules = Rules.of(Job.decode(job).config, model_in(trained))
    export_version(model_in(trained), dataset_in(examples).catalogue.trained(), rules, model_in(model))


@component
def ExportBaselines(
    job: Parameter[str],
    examples: InputArtifact[Examples],
    trained: InputArtifact[BaselineModels],
    models: OutputArtifact[BaselineModels],
) -> None:
    config, catalogue = Job.decode(job).config, dataset_in(examples).catalogue.trained()
    for name in config.models:
        weights = locate(trained.uri) / name
        export_version(weights, catalogue, Rules.of(config, weights), locate(models.uri) / name)


@component
def FinalExport(
    job: Parameter[str],
    name: Parameter[str],
    examples: InputArtifact[Examples],
    evaluation: InputArtifact[ModelEvaluation],
    model: OutputArtifact[Model],
    blessing: OutputArtifact[ModelBlessing],
    caught_up: InputArtifact[Model] = None,
) -> None:
    """What is pushed under `name`: that model if the gate passed it, or else the fallback that the gate named."""
    config, dataset, found = Job.decode(job).config, dataset_in(examples), locate(evaluation.uri)
    result, scored = read_metrics(found).models[name], scored_models(found)
    if result.blessed:
        final_export(config, dataset, scored[name], model_in(caught_up) if caught_up else None, model_in(model))
    elif result.fallback:
        export_fallback(config, result.fallback, dataset, scored[result.fallback], model_in(model))
    set_blessing(blessing, result.blessed or bool(result.fallback), result.reason)
