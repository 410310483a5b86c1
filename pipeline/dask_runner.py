"""Beam's Dask runner, with what version 2.63 lacks for AFRA's jobs. `--runner=DaskRunner` stands for this one.

Beam's own passes every pipeline option on to Dask's client, which refuses them. A worker that needs a side input
computes all the steps before it again, for itself, which repeats each file that those steps write. And what a DoFn
gives at the end of a bundle, as the Evaluator's does, is lost.
"""

from typing import Any
from unittest.mock import patch

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.pipeline import AppliedPTransform, PipelineVisitor
from apache_beam.runners.dask import dask_runner, transform_evaluator
from apache_beam.runners.dask.overrides import dask_overrides
from apache_beam.runners.dask.transform_evaluator import apply_dofn_to_bundle
from apache_beam.runners.runner import PipelineResult, PipelineState
from dask.distributed import Client, futures_of, wait

from afra.schemas.errors import InputError


class DaskRunner(dask_runner.DaskRunner):
    def run_pipeline(self, pipeline: beam.Pipeline, options: PipelineOptions) -> PipelineResult:
        given = options.view_as(dask_runner.DaskOptions)
        if not (given.address or given.scheduler_file):
            raise InputError("the Dask runner needs `--dask_client_address` or `--dask_scheduler_file`")
        pipeline.replace_all(dask_overrides())
        with Client(given.address, scheduler_file=given.scheduler_file) as client:
            # An element of AFRA's jobs is a whole file or bucket, so each is a task of its own.
            pipeline.visit(_StepByStep(client, self.to_dask_bag_visitor({"partition_size": 1})))
        return _Finished(PipelineState.DONE)


class _StepByStep(PipelineVisitor):
    """Runs each step once, to its end, and hands side inputs to the next ones as plain lists."""

    def __init__(self, client: Client, translator: PipelineVisitor) -> None:
        self._client, self._translator = client, translator

    def visit_transform(self, step: AppliedPTransform) -> None:
        bags = self._translator.bags
        sides = {side.pvalue.producer: bags[side.pvalue.producer] for side in step.side_inputs}
        bags.update({producer: bag.compute() for producer, bag in sides.items()})
        with patch.object(transform_evaluator, "apply_dofn_to_bundle", _run_bundle):
            self._translator.visit_transform(step)
        bags.update(sides)
        if bags[step] is not None:
            bags[step] = self._client.persist(bags[step])
            for part in wait(futures_of(bags[step])).done:
                if part.status == "error":
                    raise part.exception()


def _run_bundle(elements: Any, arguments: Any, keywords: Any, receiver: transform_evaluator.OneReceiver) -> list[Any]:
    apply_dofn_to_bundle(elements, arguments, keywords, receiver)
    return [windowed.value for windowed in receiver.values]  # now with those of `finish_bundle`


class _Finished(PipelineResult):
    def wait_until_finish(self, duration: float | None = None) -> str:
        return self.state
