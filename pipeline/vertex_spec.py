"""The pipeline as a job spec for Vertex AI Pipelines."""

import json
from pathlib import Path
from typing import Any

from tfx.components.trainer.component import Trainer
from tfx.orchestration.kubeflow.v2.kubeflow_v2_dag_runner import KubeflowV2DagRunner, KubeflowV2DagRunnerConfig
from tfx.types import Channel

from afra.components.job import Job
from afra.components.trainer.component import trainer
from afra.pipeline.clusters import (
    LIGHT_SIZE,
    Spec,
    add_retries,
    cluster_pipeline,
    container_of,
    image,
    on_trainer_machine,
    size_of,
    wants_tpu,
)
from afra.pipeline.dag import steps
from afra.schemas.errors import InputError


def write_spec(job: Job, folder: str | None = None, file: str | None = None) -> None:
    runner = KubeflowV2DagRunner(KubeflowV2DagRunnerConfig(default_image=image(job)), folder, file)
    pipeline_job = runner.run(cluster_pipeline(job, steps(job, make_trainer=_trainer)))
    if pipeline_job is None:  # the `tfx` command only wanted the pipeline's name
        return
    spec = pipeline_job["pipelineSpec"]
    add_retries(job, spec)
    for step in spec["root"]["dag"]["tasks"]:
        _place(job, step, container_of(spec, step))
    # TFX's compiler has no retries, so its file is written again. The `tfx` command may have changed where that is.
    Path(runner._output_dir, runner._output_filename).write_text(json.dumps(pipeline_job, sort_keys=True))


def _place(job: Job, step: str, container: Spec) -> None:
    """Vertex picks the smallest machine that has these."""
    wanted, (kind, _, name) = job.config.cluster.trainer, step.partition("-")
    only_waits = kind == "Trainer" and _has_training_job(job, name)
    cpus, memory = LIGHT_SIZE if only_waits else size_of(job, step)
    container["resources"] = {"cpuLimit": cpus, "memoryLimit": memory}
    if kind == "CatchUp" and on_trainer_machine(job, name) and wanted.accelerator and not wants_tpu(job):
        container["image"] = wanted.image or container["image"]
        container["resources"]["accelerator"] = {"type": wanted.accelerator, "count": str(wanted.accelerator_count)}


def _has_training_job(job: Job, name: str) -> bool:
    return job.config.cluster.trainer.wanted and on_trainer_machine(job, name)


def _trainer(job: Job, name: str, examples: Channel, cache_key: str, export: bool) -> Trainer:
    """Vertex's Trainer starts a training job on the machines that the config asks for, and waits for it."""
    cluster = job.config.cluster
    if not _has_training_job(job, name):
        return trainer(job, name, examples, cache_key, export=export, own_process=True)
    if not (cluster.project and cluster.region):
        raise InputError("on Vertex, `cluster.trainer` needs `cluster.project` and `cluster.region`")
    if cluster.trainer.accelerator and not cluster.trainer.machine:
        raise InputError("on Vertex, `cluster.trainer.accelerator` needs a `cluster.trainer.machine` that can carry it")
    from tfx.extensions.google_cloud_ai_platform.trainer import component, executor  # slow to import

    job_spec: dict[str, Any] = {"worker_pool_specs": _pools(job)}
    if cluster.service_account:
        job_spec["service_account"] = cluster.service_account
    settings = {
        executor.ENABLE_VERTEX_KEY: True,
        executor.VERTEX_REGION_KEY: cluster.region,
        executor.TRAINING_ARGS_KEY: {"project": cluster.project, "job_spec": job_spec},
    }
    return trainer(job, name, examples, cache_key, component.Trainer, export=export, own_process=True, **settings)


def _pools(job: Job) -> list[dict[str, Any]]:
    """Vertex wants the chief alone in the first pool."""
    wanted = job.config.cluster.trainer
    machine: dict[str, Any] = {"machine_type": wanted.machine or "n1-standard-8"}
    if wanted.accelerator:
        machine |= {"accelerator_type": wanted.accelerator, "accelerator_count": wanted.accelerator_count}
    pool = {"machine_spec": machine, "container_spec": {"image_uri": wanted.image or image(job)}}
    return [{**pool, "replica_count": count} for count in (1, wanted.workers - 1) if count]
