"""Plays a cluster's part: starts each container command of the compiled spec, and passes artifacts between them."""

import json
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
import yaml

from afra.pipeline.clusters import container_of
from tests.pipeline.harness import Started, afra, card, recommended, versions, write_day, write_shop


def vertex_invocation(task, inputs, outputs):
    parameters = {key: value["runtimeValue"]["constantValue"] for key, value in task["inputs"]["parameters"].items()}
    return {
        "inputs": {"parameters": parameters, "artifacts": _lists(inputs)},
        "outputs": {"artifacts": _lists(outputs)},
    }


def kubeflow_invocation(task, inputs, outputs):
    """Its launcher leaves out the types of inputs, and adds an output for the log."""
    parameters = {key: value["runtimeValue"]["constant"] for key, value in task["inputs"]["parameters"].items()}
    untyped = {key: {field: value for field, value in one.items() if field != "type"} for key, one in inputs.items()}
    outputs = outputs | {"executor-logs": {"uri": "executor-logs", "type": {"schemaTitle": "system.Artifact"}}}
    return {
        "inputs": {"parameterValues": parameters, "artifacts": _lists(untyped)},
        "outputs": {"artifacts": _lists(outputs)},
    }


def _lists(artifacts):
    return {key: {"artifacts": [artifact]} for key, artifact in artifacts.items()}


def run_job(spec, root, invoke):
    """The artifacts, by step and key."""
    tasks, made = spec["root"]["dag"]["tasks"], {}
    for name in TopologicalSorter({n: task.get("dependentTasks", []) for n, task in tasks.items()}).static_order():
        task, container = tasks[name], container_of(spec, name)
        declared = spec["components"][task["componentRef"]["name"]].get("outputDefinitions", {}).get("artifacts", {})
        outputs = {
            key: {"name": f"{root.name}/{name}/{key}", "type": output["artifactType"], "uri": str(root / name / key)}
            for key, output in declared.items()
        }
        sources = {key: source["taskOutputArtifact"] for key, source in task["inputs"].get("artifacts", {}).items()}
        inputs = {key: made[source["producerTask"], source["outputArtifactKey"]] for key, source in sources.items()}
        invocation, result = invoke(task, inputs, outputs), root / name / "executor_output.json"
        invocation["outputs"]["outputFile"] = str(result)
        arguments = [json.dumps(invocation) if argument == "{{$}}" else argument for argument in container["args"]]
        python, flag, module = container["command"]
        assert (python, flag) == ("python", "-m")
        Started(module, *arguments).wait().expect(0)
        for key, reported in json.loads(result.read_text()).get("artifacts", {}).items():
            made[name, key] = outputs[key] | reported["artifacts"][0]
    return made


@pytest.mark.parametrize("engine", ["vertex", "kubeflow"])
def test_the_containers_push_a_model_and_on_changed_tables_a_new_one(tmp_path, engine):
    shop, out, file = tmp_path / 'the {{$.shop}}\'s "$(HOME)"', tmp_path / "out", tmp_path / "spec.yaml"
    config = write_shop(shop, cluster={"beam_options": ["--runner=DirectRunner"]})
    afra("compile", config, "--engine", engine, "--image", "shop/afra:1", "--root", out, "--output", file).expect(0)
    config.unlink()
    spec = yaml.safe_load(file.read_text())
    if engine == "vertex":
        spec, root, invoke = spec["pipelineSpec"], spec["runtimeConfig"]["gcsOutputDirectory"], vertex_invocation
    else:
        root, invoke = spec["defaultPipelineRoot"], kubeflow_invocation

    made = run_job(spec, Path(root, "monday"), invoke)
    [first] = versions(out)
    [pushed] = [artifact for (_, key), artifact in made.items() if key == "pushed_model"]
    assert pushed["metadata"]["pushed_destination"] == str(first)
    assert "8" in recommended(first, item_id=["7"], k=3)

    if engine == "kubeflow":  # the second day's steps are the same on both
        write_day(shop, 3)
        run_job(spec, Path(root, "tuesday"), invoke)
        _, second = versions(out)
        assert card(second)["learned_until"] == card(first)["learned_until"] + 86_400
