"""What TFX's own Trainer runs, and the catch-up as a TFX component."""

from typing import Any

from tfx.components.trainer.component import Trainer
from tfx.components.trainer.fn_args_utils import FnArgs
from tfx.components.util.model_utils import is_model_blessed
from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.proto.trainer_pb2 import EvalArgs, TrainArgs
from tfx.types import Channel
from tfx.types.standard_artifacts import Examples, Model, ModelBlessing

from afra.components.artifacts import dataset_in, model_in
from afra.components.job import Job
from afra.evaluation.final_export import final_export
from afra.models.training.scheduled import catch_up_model, train_model
from afra.schemas.dataset import SPLIT, Dataset
from afra.schemas.files import locate
from afra.schemas.model_card import CARD
from afra.serving.release import Rules, export_version
from afra.storage.memory import keep_freed_blocks


def trainer(
    job: Job,
    name: str,
    examples: Channel,
    cache_key: str = "",
    kind: type[Trainer] = Trainer,
    *,
    export: bool = True,
    **custom_config: Any,
) -> Trainer:
    """A Trainer for one of the config's models. `kind` may be Vertex's, with its settings in `custom_config`.

    Without `export`, the model is its weights alone, which no serving rule affects, and an `Export` step follows.
    """
    told = job.for_export(name) if export else job.for_training(name)
    return kind(
        examples=examples,
        run_fn=f"{__name__}.run_fn",
        train_args=TrainArgs(splits=[SPLIT]),
        eval_args=EvalArgs(splits=[SPLIT]),
        custom_config={"job": told.encode(), "cache_key": cache_key, "export": export, **custom_config},
    ).with_id(f"Trainer-{name}")


def run_fn(args: FnArgs) -> None:
    if args.custom_config.get("own_process"):  # a cluster's container, which no host program shares
        keep_freed_blocks()
    job = Job.decode(args.custom_config["job"])
    dataset = Dataset(locate(args.train_files[0]).parent.parent)  # from <examples>/Split-all/*
    name, model = job.first_model, locate(args.serving_model_dir)
    train_model(job.for_training(name).config, name, dataset, job.output, model)
    if args.custom_config["export"] and (model / CARD).exists():  # only the chief has written it
        export_version(model, dataset.catalogue.trained(), Rules.of(job.config, model), model)


@component
def CatchUpTrainer(
    job: Parameter[str], examples: InputArtifact[Examples], trained: InputArtifact[Model], model: OutputArtifact[Model]
) -> None:
    """Teaches the job's first model the held-out events, and gives its weights.

    It does not ask the gate, whose answer depends on the serving rules: a changed rule would then repeat this step.
    """
    decoded = Job.decode(job)
    catch_up_model(decoded.config, decoded.first_model, dataset_in(examples), model_in(trained), model_in(model))


@component
def CatchUp(
    job: Parameter[str],
    examples: InputArtifact[Examples],
    evaluated: InputArtifact[Model],
    blessing: InputArtifact[ModelBlessing],
    model: OutputArtifact[Model],
) -> None:
    """The catch-up and the final export in one step, for the job's first model if it is blessed."""
    if not is_model_blessed(blessing):
        return
    decoded, dataset, caught_up = Job.decode(job), dataset_in(examples), None
    if decoded.config.split.catch_up:
        caught_up = model_in(model)
        catch_up_model(decoded.config, decoded.first_model, dataset, model_in(evaluated), caught_up)
    final_export(decoded.config, dataset, model_in(evaluated), caught_up, model_in(model))
