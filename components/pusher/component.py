"""TFX's Pusher with another executor. The stock one can skip a push silently, and leaves half a version if killed."""

import json
from typing import Any

from tfx.components.pusher import component, executor
from tfx.dsl.components.base.executor_spec import ExecutorClassSpec
from tfx.types import Channel

from afra.components.artifacts import Artifacts
from afra.components.job import Job
from afra.schemas.files import locate
from afra.storage.registry import push


class Executor(executor.Executor):
    def Do(self, input_dict: Artifacts, output_dict: Artifacts, exec_properties: dict[str, Any]) -> None:
        [pushed], version = output_dict["pushed_model"], None
        if self.CheckBlessing(input_dict):
            settings = json.loads(exec_properties["custom_config"])
            job = Job.decode(settings["job"])
            version = push(job.output, job.first_model, locate(self.GetModelPath(input_dict)), settings["run"])
        if version:
            self._MarkPushed(pushed, pushed_destination=str(version), pushed_version=version.name)
        else:
            self._MarkNotPushed(pushed)


class Pusher(component.Pusher):
    """Runs after the Publisher, since a served version names what it was when it was evaluated."""

    EXECUTOR_SPEC = ExecutorClassSpec(Executor)

    def __init__(self, job: Job, name: str, model: Channel, blessing: Channel, run: str = "") -> None:
        settings = {"job": job.only(name).encode(), "run": run}
        super().__init__(model=model, model_blessing=blessing, custom_config=settings)
        self.with_id(f"Pusher-{name}")
