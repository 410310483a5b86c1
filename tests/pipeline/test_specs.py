"""What the Vertex and Kubeflow specs hold."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions
from apache_beam.transforms.environments import Environment
from google.cloud.aiplatform_v1.types import CustomJobSpec

from afra.components.job import Job
from afra.pipeline import kubeflow_spec, vertex_spec
from afra.pipeline.beam_options import cluster_beam_options
from afra.pipeline.clusters import container_of
from afra.schemas.config.operations import Cluster
from afra.schemas.config_file import parse_config
from afra.schemas.errors import InputError

HOSTILE = "{{$.x}} {{{workflow.name}}} $(HOME) $$ \"' \\ {{pipelineparam:op=;name=x}} é\n"
MACHINE = {"machine": "g2-standard-24", "accelerator": "NVIDIA_L4", "accelerator_count": 2, "image": "shop/afra:gpu"}
CLUSTER = {"image": "shop/afra:1", "project": "p", "region": "europe-west4", "trainer": MACHINE}
STEPS = {"SequenceGen", "DriftCheck", "Baselines", "ExportBaselines", "Evaluator", "Publisher", "BatchLists", "Verdict"}
STEPS |= {f"{step}-afra" for step in ("Trainer", "Export", "CatchUp", "FinalExport", "Pusher")}
# TFX needs version 1 of this SDK, so version 2 has an environment of its own.
KFP_2 = Path(os.environ.get("AFRA_KFP_ENVIRONMENT", Path(__file__).parents[2] / ".kfp"), "bin", "python")
LOAD_WITH_KFP_2 = """
import sys
from kfp import components

pipeline = components.load_component_from_file(sys.argv[1])
spec, executors = pipeline.pipeline_spec, pipeline.platform_spec.platforms["kubernetes"].deployment_spec.executors
print(spec.default_pipeline_root, len(spec.root.dag.tasks), *sorted(executors))
"""


def make_job(root, text="shop", models=("afra",), **cluster):
    events, models = {"path": f"/data/{text}.csv", "user": text}, {name: {"kind": "afra"} for name in models}
    raw = {"name": text, "events": events, "models": models, "batch": {}, "cluster": CLUSTER | cluster}
    return Job.checked(parse_config(raw), root)


def vertex(job, folder):
    vertex_spec.write_spec(job, str(folder), "spec.json")
    return json.loads((folder / "spec.json").read_text())["pipelineSpec"]


def kubeflow(job, folder):
    """The pipeline, and then what concerns Kubernetes alone."""
    return list(yaml.safe_load_all(kubeflow_spec.write_spec(job, str(folder), "spec.yaml").read_text()))


def waits(spec):
    """By each step's name on the screen, those of the steps before it."""
    tasks = spec["root"]["dag"]["tasks"]
    names = {key: task["taskInfo"]["name"] for key, task in tasks.items()}
    return {names[key]: {names[earlier] for earlier in task.get("dependentTasks", [])} for key, task in tasks.items()}


def parameter(spec, step, name):
    value = spec["root"]["dag"]["tasks"][step]["inputs"]["parameters"][name]["runtimeValue"]
    return value["constant"] if "constant" in value else value["constantValue"]["stringValue"]


def test_both_engines_hold_the_same_steps_in_the_same_order_and_retry_them(tmp_path):
    job = make_job(tmp_path / "out")
    specs = vertex(job, tmp_path), kubeflow(job, tmp_path)[0]
    order = waits(specs[0])
    assert set(order) == STEPS and order == waits(specs[1])
    assert "DriftCheck" in order["Trainer-afra"] and "Publisher" in order["Pusher-afra"]
    for spec in specs:
        tasks = spec["root"]["dag"]["tasks"].values()
        assert {task["taskInfo"]["name"] for task in tasks if "retryPolicy" not in task} == {"DriftCheck", "Verdict"}
        assert not any(task.get("cachingOptions", {}).get("enableCache") for task in tasks)
    assert not (tmp_path / "out").exists()


def test_vertex_gets_the_image_the_beam_options_and_the_machines(tmp_path):
    cluster = {"beam_options": ["--runner=DataflowRunner"], "service_account": "afra@p.example", "memory_gb": 64}
    spec = vertex(make_job(tmp_path, trainer=MACHINE | {"workers": 3}, **cluster), tmp_path)
    containers = {step: container_of(spec, step) for step in STEPS}
    assert [step for step, container in containers.items() if container["image"] != "shop/afra:1"] == ["CatchUp-afra"]
    for step in ("SequenceGen", "Evaluator", "BatchLists"):
        assert containers[step]["args"][-3:] == [
            "--sdk_container_image=shop/afra:1",
            "--service_account_email=afra@p.example",
            "--runner=DataflowRunner",
        ]
    assert containers["Evaluator"]["resources"] == {"cpuLimit": 4, "memoryLimit": 64}
    assert containers["CatchUp-afra"]["resources"]["accelerator"] == {"type": "NVIDIA_L4", "count": "2"}
    assert "google_cloud_ai_platform" in containers["Trainer-afra"]["args"][1]
    training = json.loads(parameter(spec, "Trainer-afra", "custom_config"))["ai_platform_training_args"]
    job_spec = CustomJobSpec(training["job_spec"])
    chief, workers = job_spec.worker_pool_specs
    assert (chief.replica_count, workers.replica_count, job_spec.service_account) == (1, 2, "afra@p.example")
    assert (workers.machine_spec.accelerator_type.name, workers.machine_spec.accelerator_count) == ("NVIDIA_L4", 2)
    assert workers.container_spec.image_uri == "shop/afra:gpu"


def test_kubeflow_puts_only_the_neural_models_training_on_the_gpu(tmp_path):
    spec, platform = kubeflow(make_job(tmp_path), tmp_path)
    placed = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
    assert set(placed) == {"exec-trainer-afra", "exec-catchup-afra"}
    assert set(placed["exec-trainer-afra"]["nodeSelector"]["labels"].values()) == {"g2-standard-24", "nvidia-l4"}
    trainer, evaluator = container_of(spec, "trainer-afra"), container_of(spec, "evaluator")
    assert (trainer["image"], trainer["resources"]["accelerator"]["resourceCount"]) == ("shop/afra:gpu", "2")
    assert evaluator["resources"]["resourceMemoryRequest"] == "16G" and "accelerator" not in evaluator["resources"]


@pytest.mark.skipif(not KFP_2.exists(), reason="`make test` installs version 2 of Kubeflow's SDK in .kfp")
def test_kubeflows_own_sdk_loads_the_spec(tmp_path):
    spec, _ = kubeflow(make_job(tmp_path, models=("a_b", "A-b")), tmp_path)
    assert all(re.fullmatch("[a-z0-9-]+", name) for name in spec["root"]["dag"]["tasks"])
    command = [KFP_2, "-I", "-c", LOAD_WITH_KFP_2, tmp_path / "spec.yaml"]
    loaded = subprocess.run(command, capture_output=True, text=True)
    assert loaded.returncode == 0, loaded.stderr
    root, tasks, *placed = loaded.stdout.split()
    assert (root, int(tasks), len(placed)) == (str(tmp_path / "pipeline"), len(STEPS) + 5, 4)


@pytest.mark.parametrize("runner", ["FlinkRunner", "SparkRunner"])
def test_beam_starts_flinks_and_sparks_workers_from_our_image(runner):
    options = PipelineOptions(cluster_beam_options(Cluster(beam_options=("--runner", runner)), "shop/afra:1"))
    assert Environment.from_options(options.view_as(PortableOptions)).container_image == "shop/afra:1"
    own = ("--runner", runner, "--environment_type=EXTERNAL")
    assert "--environment_config" not in " ".join(cluster_beam_options(Cluster(beam_options=own), "shop/afra:1"))


def test_the_users_text_stays_text(tmp_path):
    job = make_job(tmp_path, HOSTILE)
    for spec, last in ((vertex(job, tmp_path), "Verdict"), (kubeflow(job, tmp_path)[0], "verdict")):
        assert set(re.findall(r"\{\{.*?\}\}|\$[($]", json.dumps(spec))) == {"{{$}}"}
        assert re.fullmatch("[a-z0-9][a-z0-9-]*", spec["pipelineInfo"]["name"])
        assert Job.decode(parameter(spec, last, "job")) == job


@pytest.mark.parametrize(
    ("engine", "cluster", "message"),
    [
        (vertex, {"project": None}, "cluster.project"),
        (vertex, {"trainer": {"accelerator": "NVIDIA_L4"}}, "cluster.trainer.machine"),
        (vertex, {"trainer": MACHINE | {"accelerator": "NVIDIA_T4"}}, "cluster.trainer.accelerator"),
        (vertex, {"beam_options": ["--job_name={{$.x}}"]}, "placeholder"),
        (kubeflow, {"image": "$(IMAGE)"}, "placeholder"),
        (kubeflow, {"trainer": {"accelerator": "nvidia-l4"}}, "NVIDIA_L4"),
        (kubeflow, {"trainer": {"workers": 2}}, "need Vertex"),
    ],
)
def test_what_an_engine_cannot_do_is_refused(tmp_path, engine, cluster, message):
    with pytest.raises(InputError, match=message):
        engine(make_job(tmp_path, **cluster), tmp_path)
