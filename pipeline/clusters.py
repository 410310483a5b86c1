"""What the Vertex and Kubeflow specs share."""

import logging
import re

from tfx.dsl.components.base.base_component import BaseComponent
from tfx.orchestration.pipeline import Pipeline

from afra.components.job import Job
from afra.schemas.config.models import NeuralOptions
from afra.schemas.errors import InputError
from afra.schemas.files import locate
from afra.storage.output import is_local

DEFAULT_IMAGE = "afra:latest"
log = logging.getLogger(__name__)


def image(job: Job) -> str:
    return job.config.cluster.image or DEFAULT_IMAGE


def on_trainer_machine(job: Job, name: str) -> bool:
    """The baselines only count, and an accelerator would stand idle."""
    return isinstance(job.config.models.get(name), NeuralOptions)


def cluster_pipeline(job: Job, components: list[BaseComponent]) -> Pipeline:
    """The cache is off: a spec's parameters are frozen, so it would answer a new day's tables with an old model."""
    cluster, root = job.config.cluster, str(job.output.work)
    # The config travels escaped, but these stand in the spec as they are.
    for text in (root, image(job), cluster.trainer.image, cluster.trainer.machine, cluster.trainer.accelerator,
                 cluster.project, cluster.region, *cluster.beam_options):  # fmt: skip
        if text and re.search(r"\{\{|\$\(|\$\$", text):
            raise InputError(f"`{text}` cannot go into a spec: the cluster would take its {{{{ or $ for a placeholder")
    if not cluster.image:
        log.warning("The spec names the image %s. Set `cluster.image` to one that the cluster can pull.", DEFAULT_IMAGE)
    if is_local(locate(job.config.events.path)) and not is_local(job.output.folder):
        log.warning("The steps will look for %s inside their own containers.", job.config.events.path)
    # Beam's workers need AFRA too. A later option overrides an earlier one.
    beam_options = [f"--sdk_container_image={image(job)}", *cluster.beam_options] if cluster.beam_options else []
    name = re.sub("[^a-z0-9]+", "-", job.config.name.lower())[:50].strip("-") or "afra"
    return Pipeline(name, root, components=components, enable_cache=False, beam_pipeline_args=beam_options)
