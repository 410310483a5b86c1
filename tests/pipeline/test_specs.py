"""What the Vertex and Kubeflow specs hold."""

import json
import re

import pytest
import yaml
from google.cloud.aiplatform_v1.types import CustomJobSpec

from afra.components.job import Job
from afra.pipeline import kubeflow_spec, vertex_spec
from afra.schemas.config_file import parse_config
from afra.schemas.errors import InputError

HOSTILE = "{{$.x}} {{{workflow.name}}} $(HOME) $$ \"' \\ {{pipelineparam:op=;name=x}} é\n"
MACHINE = {"machine": "g2-standard-24", "accelerator": "NVIDIA_L4", "accelerator_count": 2, "image": "shop/afra:gpu"}
CLUSTER = {"image": "shop/afra:1", "project": "p", "region": "europe-west4", "trainer": MACHINE}
STEPS = {"SequenceGen", "DriftCheck", "Trainer-afra", "Trainer-popularity", "Evaluator", "Publisher"}
STEPS |= {"CatchUp-afra", "Pusher-afra", "BatchLists", "Verdict"}


def make_job(root, text="shop", **cluster):
    events = {"path": f"/data/{text}.csv", "user": text}
    raw = {"name": text, "events": events, "models": {"afra": {}}, "batch": {}, "cluster": CLUSTER | cluster}
    return Job.checked(parse_config(raw), root)


def vertex(job, folder):
    vertex_spec.write_spec(job, str(folder), "spec.json")
    return json.loads((folder / "spec.json").read_text())["pipelineSpec"]


def kubeflow(job, folder):
    """Each step's container template, and the names of the steps that it waits for."""
    kubeflow_spec.write_spec(job, str(folder), "spec.yaml")
    templates = yaml.safe_load((folder / "spec.yaml").read_text())["spec"]["templates"]
    steps = {_argument(template, "--node_id"): template for template in templates if "container" in template}
    names = {template["name"]: step for step, template in steps.items()}
    [tasks] = [template["dag"]["tasks"] for template in templates if "dag" in template]
    return steps, {names[task["template"]]: {names[name] for name in task.get("dependencies", [])} for task in tasks}


def _argument(template, flag):
    arguments = template["container"]["args"]
    return arguments[arguments.index(flag) + 1]


def parameter(spec, step, name):
    return spec["root"]["dag"]["tasks"][step]["inputs"]["parameters"][name]["runtimeValue"]["constantValue"][
        "stringValue"
    ]


def test_both_engines_hold_the_same_steps_in_the_same_order(tmp_path):
    job = make_job(tmp_path / "out")
    tasks = vertex(job, tmp_path)["root"]["dag"]["tasks"]
    _, waits = kubeflow(job, tmp_path)
    assert set(waits) == STEPS
    assert waits == {name: set(task.get("dependentTasks", [])) for name, task in tasks.items()}
    assert "DriftCheck" in waits["Trainer-afra"] and "Publisher" in waits["Pusher-afra"]
    assert not (tmp_path / "out").exists()


def test_vertex_gets_the_image_the_beam_options_and_the_machines(tmp_path):
    job = make_job(tmp_path, trainer=MACHINE | {"workers": 3}, beam_options=["--runner=DataflowRunner"])
    spec = vertex(job, tmp_path)
    containers = {step: spec["deploymentSpec"]["executors"][f"{step}_executor"]["container"] for step in STEPS}
    assert {container["image"] for container in containers.values()} == {"shop/afra:1"}
    for step in ("SequenceGen", "Evaluator", "BatchLists"):
        assert containers[step]["args"][-2:] == ["--sdk_container_image=shop/afra:1", "--runner=DataflowRunner"]
    assert "google_cloud_ai_platform" in containers["Trainer-afra"]["args"][1]
    assert "google_cloud_ai_platform" not in containers["Trainer-popularity"]["args"][1]
    training = json.loads(parameter(spec, "Trainer-afra", "custom_config"))["ai_platform_training_args"]
    chief, workers = CustomJobSpec(training["job_spec"]).worker_pool_specs
    assert (chief.replica_count, workers.replica_count) == (1, 2)
    assert (workers.machine_spec.accelerator_type.name, workers.machine_spec.accelerator_count) == ("NVIDIA_L4", 2)
    assert workers.container_spec.image_uri == "shop/afra:gpu"


def test_kubeflow_puts_only_neural_trainers_on_the_gpu_and_caches_nothing(tmp_path):
    steps, _ = kubeflow(make_job(tmp_path), tmp_path)
    assert [step for step, template in steps.items() if "nodeSelector" in template] == ["Trainer-afra"]
    trainer = steps["Trainer-afra"]
    assert set(trainer["nodeSelector"].values()) == {"g2-standard-24", "nvidia-l4"}
    assert trainer["container"]["resources"]["limits"] == {"nvidia.com/gpu": 2}
    assert trainer["container"]["image"] == "shop/afra:gpu"
    for template in steps.values():
        assert template["metadata"]["annotations"]["pipelines.kubeflow.org/max_cache_staleness"] == "P0D"
        assert "enableCache" not in _argument(template, "--tfx_ir")


def test_the_users_text_stays_text(tmp_path):
    job = make_job(tmp_path, HOSTILE)
    spec = vertex(job, tmp_path)
    assert set(re.findall(r"\{\{.*?\}\}|\$[($]", json.dumps(spec))) == {"{{$}}"}
    assert re.fullmatch("[a-z0-9][a-z0-9-]*", spec["pipelineInfo"]["name"])
    assert Job.decode(parameter(spec, "Verdict", "job")) == job
    for template in kubeflow(job, tmp_path)[0].values():
        assert not re.search(r"\{\{|\$[($]", _argument(template, "--tfx_ir"))


@pytest.mark.parametrize(
    ("engine", "cluster", "message"),
    [
        (vertex, {"project": None}, "cluster.project"),
        (vertex, {"trainer": {"accelerator": "NVIDIA_L4"}}, "cluster.trainer.machine"),
        (vertex, {"beam_options": ["--job_name={{$.x}}"]}, "placeholder"),
        (kubeflow, {"image": "$(IMAGE)"}, "placeholder"),
        (kubeflow, {"trainer": {"workers": 2}}, "need Vertex"),
    ],
)
def test_what_an_engine_cannot_do_is_refused(tmp_path, engine, cluster, message):
    with pytest.raises(InputError, match=message):
        engine(make_job(tmp_path, **cluster), tmp_path)
