"""Plays Vertex's part: starts each container command of the compiled spec, and passes artifacts between them."""

import json
from graphlib import TopologicalSorter
from pathlib import Path

from tests.pipeline.harness import Started, afra, card, recommended, versions, write_day, write_shop


def run_job(spec, job_name):
    pipeline, root = spec["pipelineSpec"], Path(spec["runtimeConfig"]["gcsOutputDirectory"], job_name)
    tasks, made = pipeline["root"]["dag"]["tasks"], {}
    for name in TopologicalSorter({n: task.get("dependentTasks", []) for n, task in tasks.items()}).static_order():
        task = tasks[name]
        assert not task.get("cachingOptions", {}).get("enableCache")
        component = pipeline["components"][task["componentRef"]["name"]]
        container = pipeline["deploymentSpec"]["executors"][component["executorLabel"]]["container"]
        sources = {key: source["taskOutputArtifact"] for key, source in task["inputs"].get("artifacts", {}).items()}
        outputs = {
            key: {"name": f"{job_name}/{name}/{key}", "type": output["artifactType"], "uri": str(root / name / key)}
            for key, output in component.get("outputDefinitions", {}).get("artifacts", {}).items()
        }
        inputs = {key: made[source["producerTask"], source["outputArtifactKey"]] for key, source in sources.items()}
        parameters = {
            key: value["runtimeValue"]["constantValue"] for key, value in task["inputs"]["parameters"].items()
        }
        result = root / name / "executor_output.json"
        invocation = {
            "inputs": {"parameters": parameters, "artifacts": _lists(inputs)},
            "outputs": {"artifacts": _lists(outputs), "outputFile": str(result)},
        }
        arguments = [json.dumps(invocation) if argument == "{{$}}" else argument for argument in container["args"]]
        python, flag, module = container["command"]
        assert (python, flag) == ("python", "-m")
        Started(module, *arguments).wait().expect(0)
        for key, reported in json.loads(result.read_text()).get("artifacts", {}).items():
            made[name, key] = outputs[key] | reported["artifacts"][0]
    return made


def _lists(artifacts):
    return {key: {"artifacts": [artifact]} for key, artifact in artifacts.items()}


def test_the_containers_push_a_model_and_on_changed_tables_a_new_one(tmp_path):
    shop, out, file = tmp_path / 'the {{$.shop}}\'s "$(HOME)"', tmp_path / "out", tmp_path / "spec.json"
    config = write_shop(shop, cluster={"beam_options": ["--runner=DirectRunner"]})
    afra("compile", config, "--engine", "vertex", "--image", "shop/afra:1", "--root", out, "--output", file).expect(0)
    config.unlink()
    spec = json.loads(file.read_text())

    made = run_job(spec, "monday")
    [first] = versions(out)
    assert made["Pusher-near", "pushed_model"]["metadata"]["pushed_destination"] == str(first)
    assert "8" in recommended(first, item_id=["7"], k=3)

    write_day(shop, 3)
    run_job(spec, "tuesday")
    _, second = versions(out)
    assert card(second)["learned_until"] == card(first)["learned_until"] + 86_400
