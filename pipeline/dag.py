"""The one pipeline, for every engine."""

from collections.abc import Callable

from tfx.components.trainer.component import Trainer
from tfx.dsl.components.base.base_component import BaseComponent
from tfx.types import Channel

from afra.components.batch.component import BatchLists
from afra.components.drift.component import DriftCheck
from afra.components.evaluator.component import Evaluator, Publisher, Verdict
from afra.components.job import Job
from afra.components.pusher.component import Pusher
from afra.components.sequence_gen.component import SequenceGen
from afra.components.trainer.component import CatchUp, trainer
from afra.pipeline.cache_keys import NO_KEYS, CacheKeys

# These only fill their own artifacts. The other steps act on the output folder, so they always run, and do nothing
# that has been done.
CACHEABLE = (SequenceGen, Trainer, Evaluator, CatchUp)


def steps(
    job: Job,
    keys: CacheKeys = NO_KEYS,
    make_trainer: Callable[[Job, str, Channel, str], Trainer] = trainer,
) -> list[BaseComponent]:
    """Without `keys`, TFX's cache must be off: it cannot see that a table or the served version has changed."""
    sequences = SequenceGen(job=job.for_training().encode(), cache_key=keys.data)
    examples = sequences.outputs["examples"]
    drift = DriftCheck(job=job.encode(), examples=examples)

    scored = job.with_baseline()
    trainers = {
        name: make_trainer(scored, name, examples, keys.training.get(name, "")) for name in scored.config.models
    }
    drift.add_downstream_nodes(list(trainers.values()))
    models = {name: step.outputs["model"] for name, step in trainers.items()}
    evaluator = Evaluator(scored, examples, models, keys.evaluation)
    evaluation = evaluator.outputs["evaluation"]
    publisher = Publisher(job=job.encode(), evaluation=evaluation)

    releases = []
    for name in job.config.models:
        blessing = evaluator.blessing(name)
        catch_up = CatchUp(
            job=job.for_training(name).encode(), examples=examples, evaluated=models[name], blessing=blessing
        )
        releases += [
            catch_up.with_id(f"CatchUp-{name}"),
            Pusher(job, name, catch_up.outputs["model"], blessing, keys.run),
        ]
    publisher.add_downstream_nodes(releases)
    if job.config.batch:
        lists = BatchLists(job=job.encode(), examples=examples)
        lists.add_upstream_nodes(releases)
        releases.append(lists)

    verdict = Verdict(job=job.encode(), evaluation=evaluation, counts=drift.outputs["counts"])
    verdict.add_upstream_nodes(releases)
    return [sequences, drift, *trainers.values(), evaluator, publisher, *releases, verdict]
