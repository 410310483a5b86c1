"""TFX's local runner, with progress for each step and the cache on for only some."""

import logging
import re
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from ml_metadata import ListOptions, MetadataStore, OrderByField
from ml_metadata.proto.metadata_store_pb2 import Execution  # type: ignore[attr-defined]
from tfx.dsl.compiler.constants import PIPELINE_RUN_ID_PARAMETER_NAME
from tfx.orchestration.local.local_dag_runner import LocalDagRunner
from tfx.orchestration.metadata import sqlite_metadata_connection_config
from tfx.orchestration.pipeline import Pipeline
from tfx.orchestration.portable.runtime_parameter_utils import substitute_runtime_parameter
from tfx.proto.orchestration import pipeline_pb2

from afra.components.job import Job
from afra.pipeline.beam_options import with_dask_runner
from afra.pipeline.cache_keys import CacheKeys
from afra.pipeline.dag import CACHEABLE, steps
from afra.schemas.errors import AfraError
from afra.storage.memory import release_memory

log = logging.getLogger(__name__)


def run_steps(job: Job, keys: CacheKeys, database: Path, on_finished: Callable[[str], None]) -> None:
    """`on_finished` is given the id of each step that has written a result which a later run may reuse."""
    components = steps(job, keys)
    # The `tfx` command makes a folder of the name, and TFX wants it unlike any step's.
    name = re.sub(r"^\.|[^\w .-]", "-", job.config.name)[:63]
    beam_options = with_dask_runner(job.config.cluster.local_beam_options)
    pipeline = Pipeline(
        name.lower() if any(step.id == name for step in components) else name,
        str(job.output.work),
        sqlite_metadata_connection_config(str(database)),
        components,
        # With options but no image, TFX spends many seconds packaging itself for workers that have it already.
        beam_pipeline_args=["--sdk_container_image=afra", *beam_options] if beam_options else [],
    )
    _Runner(pipeline, on_finished).run(pipeline)


class _Runner(LocalDagRunner):
    def __init__(self, pipeline: Pipeline, on_finished: Callable[[str], None]) -> None:
        self._on_finished = on_finished
        self._connection = pipeline.metadata_connection_config
        self._cacheable = {step.id for step in pipeline.components if isinstance(step, CACHEABLE)}

    def run_with_ir(self, pipeline: pipeline_pb2.Pipeline, run_options: None = None) -> None:
        substitute_runtime_parameter(pipeline, {PIPELINE_RUN_ID_PARAMETER_NAME: datetime.now().isoformat()})
        for number, node in enumerate(pipeline.nodes, 1):
            step, started = node.pipeline_node.node_info.id, time.monotonic()
            node.pipeline_node.execution_options.caching_options.enable_cache = step in self._cacheable
            log.info("[%d/%d] %s", number, len(pipeline.nodes), step)
            super().run_with_ir(_alone(pipeline, node))
            release_memory()
            state = self._last_state()
            if state == Execution.CACHED:
                log.info("%s is reused from an earlier run", step)
                continue
            if state != Execution.COMPLETE:  # TFX only logs it when a step's inputs cannot be found
                raise AfraError(f"{step} did not run; --verbose shows why")
            if step in self._cacheable:
                self._on_finished(step)
            if (seconds := time.monotonic() - started) >= 1:
                log.info("%s took %.0f s", step, seconds)

    def _last_state(self) -> int:
        newest = ListOptions(limit=1, order_by=OrderByField.ID, is_asc=False)
        return MetadataStore(self._connection).get_executions(list_options=newest)[0].last_known_state


def _alone(pipeline: pipeline_pb2.Pipeline, node: pipeline_pb2.Pipeline.PipelineOrNode) -> pipeline_pb2.Pipeline:
    """The pipeline cut down to one step, as Kubeflow gives it to each container."""
    single = pipeline_pb2.Pipeline()
    single.CopyFrom(pipeline)
    del single.nodes[:]
    single.nodes.append(node)
    return single
