"""The pipeline as an Argo workflow for Kubeflow Pipelines."""

from functools import partial

from kfp.dsl import ContainerOp
from tfx.orchestration.kubeflow.kubeflow_dag_runner import (
    KubeflowDagRunner,
    KubeflowDagRunnerConfig,
    get_default_pipeline_operator_funcs,
)

from afra.components.job import Job
from afra.pipeline.clusters import cluster_pipeline, image, on_trainer_machine
from afra.pipeline.dag import steps
from afra.schemas.errors import InputError


def write_spec(job: Job, folder: str | None = None, file: str | None = None) -> None:
    wanted = job.config.cluster.trainer
    if wanted.workers > 1 or (wanted.accelerator or "").upper().startswith("TPU"):
        raise InputError("cluster.trainer: on Kubeflow a model trains in one pod; several workers or a TPU need Vertex")
    settings = KubeflowDagRunnerConfig(
        tfx_image=image(job),
        pipeline_operator_funcs=[*get_default_pipeline_operator_funcs(), partial(_place, job)],
        metadata_ui_path="/tmp/mlpipeline-ui-metadata.json",  # the image's user may not write to /
    )
    KubeflowDagRunner(folder, file, settings).run(cluster_pipeline(job, steps(job)))


def _place(job: Job, step: ContainerOp) -> ContainerOp:
    step.execution_options.caching_strategy.max_cache_staleness = "P0D"  # Kubeflow has a cache of its own
    kind, _, name = step.human_name.partition("-")
    if kind == "Trainer" and on_trainer_machine(job, name):
        wanted = job.config.cluster.trainer
        step.container.image = wanted.image or image(job)
        if wanted.machine:
            step.add_node_selector_constraint("node.kubernetes.io/instance-type", wanted.machine)
        if wanted.accelerator:
            step.container.set_gpu_limit(wanted.accelerator_count)
            label = wanted.accelerator.lower().replace("_", "-")
            step.add_node_selector_constraint("cloud.google.com/gke-accelerator", label)
    return step
