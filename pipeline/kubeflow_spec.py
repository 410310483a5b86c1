"""The pipeline as a spec for Kubeflow Pipelines 2.

TFX compiles this format for Vertex. Kubeflow's own backend is stricter about names and artifact types, and takes
machines in another way, so TFX's result is adapted here.
"""

import json
import re
from functools import partial
from pathlib import Path

import yaml
from tfx.orchestration.kubeflow.v2.kubeflow_v2_dag_runner import KubeflowV2DagRunner, KubeflowV2DagRunnerConfig

from afra.components.job import Job
from afra.components.trainer.component import trainer
from afra.pipeline.clusters import (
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

_COMMAND = ["python", "-m", "afra.pipeline.kubeflow_step"]
_SYSTEM_TYPES = {"tfx.Examples": "system.Dataset", "tfx.Model": "system.Model"}


def write_spec(job: Job, folder: str | None = None, file: str | None = None) -> Path:
    if job.config.cluster.trainer.workers > 1 or wants_tpu(job):
        raise InputError("cluster.trainer: on Kubeflow a model trains in one pod; several workers or a TPU need Vertex")
    pipeline = cluster_pipeline(job, steps(job, make_trainer=partial(trainer, own_process=True)))
    settings = KubeflowV2DagRunnerConfig(
        default_image=image(job), default_commands=_COMMAND, use_pipeline_spec_2_1=True
    )
    spec = KubeflowV2DagRunner(settings).run(pipeline, write_out=False)["pipelineSpec"]
    spec["defaultPipelineRoot"] = str(job.output.work)
    add_retries(job, spec)
    nodes = {}
    for step in spec["root"]["dag"]["tasks"]:
        _use_system_types(spec["components"][step], container_of(spec, step))
        nodes[step] = _place(job, step, container_of(spec, step))
    names = _rename_steps(spec)
    selectors = {
        f"exec-{names[step]}": {"nodeSelector": {"labels": labels}} for step, labels in nodes.items() if labels
    }
    documents = [spec]
    if selectors:
        documents.append({"platforms": {"kubernetes": {"deploymentSpec": {"executors": selectors}}}})
    path = Path(folder or ".", file or f"{spec['pipelineInfo']['name']}.yaml")
    path.write_text(yaml.safe_dump_all(documents))
    return path


def _use_system_types(component: Spec, container: Spec) -> None:
    """Kubeflow knows only its own artifact types, and tells a step none of its inputs'. TFX's go in an argument."""
    tfx_types = {}
    for side, definitions in (("inputs", "inputDefinitions"), ("outputs", "outputDefinitions")):
        artifacts = component.get(definitions, {}).get("artifacts", {})
        tfx_types[side] = {
            key: yaml.safe_load(artifact["artifactType"]["instanceSchema"])["title"]
            for key, artifact in artifacts.items()
        }
        for key, title in tfx_types[side].items():
            system_type = _SYSTEM_TYPES.get(title, "system.Artifact")
            artifacts[key] = {"artifactType": {"schemaTitle": system_type, "schemaVersion": "0.0.1"}}
    container["args"] = ["--artifact_types", json.dumps(tfx_types), *container["args"]]


def _place(job: Job, step: str, container: Spec) -> dict[str, str]:
    """Sets the step's resources, and returns the labels of the nodes that it may run on."""
    cpus, memory = size_of(job, step)
    # Older backends read the numbers and newer ones the texts, so KFP's own compiler writes both too.
    resources: Spec = {"cpuRequest": cpus, "memoryRequest": memory}
    resources |= {"resourceCpuRequest": str(cpus), "resourceMemoryRequest": f"{memory}G"}
    container["resources"] = resources
    wanted, (kind, _, name), labels = job.config.cluster.trainer, step.partition("-"), {}
    if kind in ("Trainer", "CatchUp") and on_trainer_machine(job, name):
        container["image"] = wanted.image or image(job)
        if wanted.machine:
            labels["node.kubernetes.io/instance-type"] = wanted.machine
        if wanted.accelerator:
            labels["cloud.google.com/gke-accelerator"] = wanted.accelerator.lower().replace("_", "-")
            gpu, count = "nvidia.com/gpu", str(wanted.accelerator_count)
            resources["accelerator"] = {"type": gpu, "count": count, "resourceType": gpu, "resourceCount": count}
    return labels


def _rename_steps(spec: Spec) -> dict[str, str]:
    """Argo, which runs the spec, takes no underscore in a name. The screen still shows each step's own."""
    tasks, executors = spec["root"]["dag"]["tasks"], spec["deploymentSpec"]["executors"]
    names: dict[str, str] = {}
    for step in list(tasks):
        name = re.sub("[^a-z0-9]+", "-", step.lower()).strip("-")
        names[step] = f"{name}-{len(names)}" if name in names.values() else name
    for step, name in names.items():
        task = tasks[name] = tasks.pop(step)
        component = spec["components"][f"comp-{name}"] = spec["components"].pop(step)
        executors[f"exec-{name}"] = executors.pop(component["executorLabel"])
        task["componentRef"]["name"], component["executorLabel"] = f"comp-{name}", f"exec-{name}"
        if "dependentTasks" in task:
            task["dependentTasks"] = [names[earlier] for earlier in task["dependentTasks"]]
        for artifact in task["inputs"].get("artifacts", {}).values():
            source = artifact["taskOutputArtifact"]
            source["producerTask"] = names[source["producerTask"]]
    return names
