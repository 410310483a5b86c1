"""What TFX's own Trainer runs, and the catch-up as a TFX component."""

from typing import Any
from uuid import uuid4

from tfx.components.trainer.component import Trainer
from tfx.components.trainer.fn_args_utils import FnArgs
from tfx.components.util.model_utils import is_model_blessed
from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.proto.trainer_pb2 import EvalArgs, TrainArgs
from tfx.types import Channel
from tfx.types.standard_artifacts import Examples, Model, ModelBlessing
from tfx.utils.path_utils import serving_model_dir

from afra.components.job import Job
from afra.components.sequence_gen.component import DIGEST_FILE
from afra.data.digests import digest
from afra.evaluation.evaluate import check_export
from afra.models.training.trainer import catch_up, train
from afra.schemas.dataset import SPLIT, Dataset
from afra.schemas.files import locate
from afra.schemas.model_card import CARD
from afra.serving.graph.export import export_model
from afra.storage.output import copy
from afra.storage.registry import Origin, read_origin, served, twin, write_origin


def trainer(
    job: Job, name: str, examples: Channel, cache_key: str = "", kind: type[Trainer] = Trainer, **custom_config: Any
) -> Trainer:
    """A Trainer for one of the config's models. `kind` may be Vertex's, with its settings in `custom_config`."""
    return kind(
        examples=examples,
        run_fn=f"{__name__}.run_fn",
        train_args=TrainArgs(splits=[SPLIT]),
        eval_args=EvalArgs(splits=[SPLIT]),
        custom_config={"job": job.for_training(name).encode(), "cache_key": cache_key, **custom_config},
    ).with_id(f"Trainer-{name}")


def run_fn(args: FnArgs) -> None:
    job = Job.decode(args.custom_config["job"])
    (config, output), name = job, job.first_model
    dataset = Dataset(locate(args.train_files[0]).parent.parent)  # from <examples>/Split-all/*
    destination = locate(args.serving_model_dir)
    current = served(output, name) if job.warm_starts(name) else None
    warm_from = [model for model in (current, current and twin(output, name, current)) if model]
    # TFX gives each attempt a new folder. This name is the same for every attempt at the same work, and for no other.
    work = digest((dataset.folder / DIGEST_FILE).read_text(), job.encode(), *map(str, warm_from))[:16]
    train(
        config,
        name,
        dataset,
        destination,
        log_dir=output.tensorboard / name / work,
        checkpoint_dir=output.checkpoints(name) / work,
        warm_from=warm_from,
    )
    if (destination / CARD).exists():  # only the chief has written it
        export_model(config, name, dataset.catalogue.trained(), destination, destination)
    write_origin(destination, Origin(training=uuid4().hex))  # on every worker, since TFX wants the folder to exist


@component
def CatchUp(
    job: Parameter[str],
    examples: InputArtifact[Examples],
    evaluated: InputArtifact[Model],
    blessing: InputArtifact[ModelBlessing],
    model: OutputArtifact[Model],
) -> None:
    """Teaches the job's first model the held-out events, if it is blessed, and checks what is to be pushed."""
    if not is_model_blessed(blessing):
        return
    decoded, dataset = Job.decode(job), Dataset(locate(examples.uri))
    source, destination = locate(serving_model_dir(evaluated.uri)), locate(serving_model_dir(model.uri))
    if decoded.config.split.catch_up:
        catch_up(decoded.config, decoded.first_model, dataset, source, destination)
        export_model(decoded.config, decoded.first_model, dataset.catalogue, destination, destination)
        write_origin(destination, read_origin(source))
    else:
        copy(source, destination)
    check_export(dataset, destination)
