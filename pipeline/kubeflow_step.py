"""What a step's container runs on Kubeflow Pipelines 2: TFX's entry point, given what Kubeflow's launcher omits."""

import argparse
import json
import runpy
import sys

from afra.pipeline.console import exit_on_failure, show_progress


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--artifact_types", type=json.loads, required=True)
    parser.add_argument("--json_serialized_invocation_args", dest="invocation", type=json.loads, required=True)
    given, others = parser.parse_known_args()
    for side, types in given.artifact_types.items():
        part = given.invocation.setdefault(side, {})
        # Only the step's own artifacts: the launcher adds one for its log.
        part["artifacts"] = {key: part["artifacts"][key] for key in types}
        for key, title in types.items():
            for artifact in part["artifacts"][key]["artifacts"]:
                artifact["type"] = {"schemaTitle": title}
    sys.argv[1:] = ["--json_serialized_invocation_args", json.dumps(given.invocation), *others]
    runpy.run_module("tfx.orchestration.kubeflow.v2.container.kubeflow_v2_run_executor", run_name="__main__")


if __name__ == "__main__":
    show_progress()
    with exit_on_failure():
        main()
