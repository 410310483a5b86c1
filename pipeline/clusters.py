"""What the Vertex and Kubeflow specs share. Both are in the format of Kubeflow Pipelines 2."""

import logging
import re
from typing import Any

from google.cloud.aiplatform_v1.types import AcceleratorType
from tfx.dsl.components.base.base_component import BaseComponent
from tfx.orchestration.pipeline import Pipeline

from afra.components.job import Job
from afra.pipeline.beam_options import cluster_beam_options
from afra.schemas.config.checks import require
from afra.schemas.config.models import NeuralOptions
from afra.schemas.errors import InputError
from afra.schemas.files import is_local, locate

Spec = dict[str, Any]

DEFAULT_IMAGE = "afra:latest"
_ACCELERATORS = [kind.name for kind in AcceleratorType if kind]
_LIGHT_STEPS = ("Publisher", "Pusher", "Verdict")  # they only copy files
LIGHT_SIZE = (1, 4)
_JUDGING_STEPS = ("DriftCheck", "Verdict")  # their failure is their answer, so they are not tried again
log = logging.getLogger(__name__)


def image(job: Job) -> str:
    return job.config.cluster.image or DEFAULT_IMAGE


def on_trainer_machine(job: Job, name: str) -> bool:
    """The baselines only count, and an accelerator would stand idle."""
    return isinstance(job.config.models.get(name), NeuralOptions)


def wants_tpu(job: Job) -> bool:
    return (job.config.cluster.trainer.accelerator or "").startswith("TPU")


def cluster_pipeline(job: Job, components: list[BaseComponent]) -> Pipeline:
    """The cache is off: a spec's parameters are frozen, so it would answer a new day's tables with an old model."""
    cluster, root = job.config.cluster, str(job.output.work)
    # The config travels escaped, but these stand in the spec as they are.
    for text in (root, image(job), cluster.trainer.image, cluster.trainer.machine, cluster.service_account,
                 cluster.project, cluster.region, *cluster.beam_options):  # fmt: skip
        if text and re.search(r"\{\{|\$\(|\$\$", text):
            raise InputError(f"`{text}` cannot go into a spec: the cluster would take its {{{{ or $ for a placeholder")
    if cluster.trainer.accelerator:
        require(cluster.trainer.accelerator, _ACCELERATORS, "cluster.trainer.accelerator")
    if not cluster.image:
        log.warning("The spec names the image %s. Set `cluster.image` to one that the cluster can pull.", DEFAULT_IMAGE)
    if job.config.events.path and is_local(locate(job.config.events.path)) and not is_local(job.output.folder):
        log.warning("The steps will look for %s inside their own containers.", job.config.events.path)
    name = re.sub("[^a-z0-9]+", "-", job.config.name.lower())[:50].strip("-") or "afra"
    beam_options = cluster_beam_options(cluster, image(job))
    return Pipeline(name, root, components=components, enable_cache=False, beam_pipeline_args=beam_options)


def container_of(spec: Spec, step: str) -> Spec:
    component = spec["components"][spec["root"]["dag"]["tasks"][step]["componentRef"]["name"]]
    return spec["deploymentSpec"]["executors"][component["executorLabel"]]["container"]


def size_of(job: Job, step: str) -> tuple[int, int]:
    """A step's cores and gigabytes."""
    cluster = job.config.cluster
    return LIGHT_SIZE if step.startswith(_LIGHT_STEPS) else (cluster.cpus, cluster.memory_gb)


def add_retries(job: Job, spec: Spec) -> None:
    """A step can be run again: training resumes, and nothing is pushed twice."""
    for step, task in spec["root"]["dag"]["tasks"].items():
        if job.config.cluster.retries and step not in _JUDGING_STEPS:
            task["retryPolicy"] = {
                "maxRetryCount": job.config.cluster.retries,
                "backoffDuration": "60s",
                "backoffFactor": 2.0,
                "backoffMaxDuration": "3600s",
            }
