"""The pipeline as a job spec for Vertex AI Pipelines."""

from typing import Any

from tfx.components.trainer.component import Trainer
from tfx.orchestration.kubeflow.v2.kubeflow_v2_dag_runner import KubeflowV2DagRunner, KubeflowV2DagRunnerConfig
from tfx.types import Channel

from afra.components.job import Job
from afra.components.trainer.component import trainer
from afra.pipeline.clusters import cluster_pipeline, image, on_trainer_machine
from afra.pipeline.dag import steps
from afra.schemas.errors import InputError


def write_spec(job: Job, folder: str | None = None, file: str | None = None) -> None:
    pipeline = cluster_pipeline(job, steps(job, make_trainer=_trainer))
    KubeflowV2DagRunner(KubeflowV2DagRunnerConfig(default_image=image(job)), folder, file).run(pipeline)


def _trainer(job: Job, name: str, examples: Channel, cache_key: str) -> Trainer:
    """Vertex's Trainer starts a training job on the machines that the config asks for, and waits for it."""
    cluster = job.config.cluster
    if not (cluster.trainer.wanted and on_trainer_machine(job, name)):
        return trainer(job, name, examples, cache_key)
    if not (cluster.project and cluster.region):
        raise InputError("on Vertex, `cluster.trainer` needs `cluster.project` and `cluster.region`")
    if cluster.trainer.accelerator and not cluster.trainer.machine:
        raise InputError("on Vertex, `cluster.trainer.accelerator` needs a `cluster.trainer.machine` that can carry it")
    from tfx.extensions.google_cloud_ai_platform.trainer import component, executor  # slow to import

    settings = {
        executor.ENABLE_VERTEX_KEY: True,
        executor.VERTEX_REGION_KEY: cluster.region,
        executor.TRAINING_ARGS_KEY: {"project": cluster.project, "job_spec": {"worker_pool_specs": _pools(job)}},
    }
    return trainer(job, name, examples, cache_key, component.Trainer, **settings)


def _pools(job: Job) -> list[dict[str, Any]]:
    """Vertex wants the chief alone in the first pool."""
    wanted = job.config.cluster.trainer
    machine: dict[str, Any] = {"machine_type": wanted.machine or "n1-standard-8"}
    if wanted.accelerator:
        machine |= {"accelerator_type": wanted.accelerator, "accelerator_count": wanted.accelerator_count}
    pool = {"machine_spec": machine, "container_spec": {"image_uri": wanted.image or image(job)}}
    return [{**pool, "replica_count": count} for count in (1, wanted.workers - 1) if count]
