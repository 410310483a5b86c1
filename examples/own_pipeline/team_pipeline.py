"""AFRA's components inside a team's own TFX pipeline, with a step of the team's that reads what was pushed.

python examples/own_pipeline/team_pipeline.py shop/afra.yaml out
"""

import sys

from tfx import v1 as tfx
from tfx.types.standard_artifacts import PushedModel

from afra.components.evaluator.component import Evaluator, Publisher
from afra.components.job import Job
from afra.components.pusher.component import Pusher
from afra.components.sequence_gen.component import SequenceGen
from afra.components.trainer.component import CatchUp, trainer
from afra.schemas.config_file import load_config


@tfx.dsl.components.component
def Announce(pushed: tfx.dsl.components.InputArtifact[PushedModel]) -> None:
    """The team's own step."""
    if pushed.get_int_custom_property("pushed"):
        print("Now serving", pushed.get_string_custom_property("pushed_destination"))
    else:
        print("The gate refused the model")


def make_pipeline(config_file: str, output: str) -> tfx.dsl.Pipeline:
    job = Job.checked(load_config(config_file), output)
    name = job.first_model
    job = job.only(name).with_baseline()

    sequences = SequenceGen(job=job.encode())
    examples = sequences.outputs["examples"]
    trainers = {model: trainer(job, model, examples) for model in job.config.models}
    models = {model: step.outputs["model"] for model, step in trainers.items()}
    evaluator = Evaluator(job, examples, models)
    publisher = Publisher(job=job.encode(), evaluation=evaluator.outputs["evaluation"])
    catch_up = CatchUp(job=job.encode(), examples=examples, evaluated=models[name], blessing=evaluator.blessing(name))
    pusher = Pusher(job, name, catch_up.outputs["model"], evaluator.blessing(name))
    pusher.add_upstream_node(publisher)
    announce = Announce(pushed=pusher.outputs["pushed_model"])

    return tfx.dsl.Pipeline(
        pipeline_name="team",
        pipeline_root=str(job.output.work),
        metadata_connection_config=tfx.orchestration.metadata.sqlite_metadata_connection_config(
            str(job.output.work / "team.sqlite")
        ),
        components=[sequences, *trainers.values(), evaluator, publisher, catch_up, pusher, announce],
        enable_cache=False,  # TFX's cache cannot see that a table has changed
    )


if __name__ == "__main__":
    tfx.orchestration.LocalDagRunner().run(make_pipeline(*sys.argv[1:]))
