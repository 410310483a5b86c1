"""What a step is told, the config and the output folder, as one text parameter: a cluster has no shared disk."""

import json
import re
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from afra.schemas.config.checks import require
from afra.schemas.config.evaluation import Evaluation
from afra.schemas.config.operations import Cluster, Drift, Keep
from afra.schemas.config.recommend import Recommend
from afra.schemas.config.root import Config
from afra.schemas.config_file import parse_config
from afra.schemas.errors import InputError
from afra.schemas.files import Location
from afra.schemas.kinds import with_baselines
from afra.storage.output import Output

_SHAPES_TRAINING = ("entity", "actions", "negative_actions", "seen", "category")  # of the keys of `recommend`
_JSON_TEXT = re.compile(r'"(?:[^"\\]|\\.)*"')
# Vertex and Argo fill in {{...}} wherever it stands, and Kubernetes $(...). JSON's own escapes hide both.
_INERT = str.maketrans({"{": r"\u007b", "}": r"\u007d", "$": r"\u0024"})


class Job(NamedTuple):
    config: Config
    output: Output

    @staticmethod
    def checked(config: Config, output: Location) -> "Job":
        if config.batch and config.batch.model:
            require(config.batch.model, config.models, "batch.model")
        place = Output.at(output)
        if found := re.search(r"[*?\[\\]", str(place.folder)):
            raise InputError(f"{place.folder}: TensorFlow cannot load models from a path that holds `{found[0]}`")
        return Job(config, place)

    def encode(self) -> str:
        plain = json.dumps({"config": msgspec.to_builtins(self.config), "output": str(self.output.folder)})
        return _JSON_TEXT.sub(lambda text: text[0].translate(_INERT), plain)

    @staticmethod
    def decode(text: str) -> "Job":
        plain = json.loads(text)
        return Job(parse_config(plain["config"]), Output.at(plain["output"]))

    @property
    def first_model(self) -> str:
        return next(iter(self.config.models))

    def warm_starts(self, name: str) -> bool:
        return getattr(self.config.models[name], "warm_start", False)

    def with_baseline(self) -> "Job":
        """With the baselines that the gate compares with, where the config has none of their kind."""
        return self._replace(config=with_baselines(self.config))

    # Each step is told only what it depends on, so that a change to anything else does not repeat it.

    def only(self, *names: str) -> "Job":
        """Without other models and the sections on operations. The gate reads `drift.accept`."""
        models, drift = {name: self.config.models[name] for name in names}, Drift(accept=self.config.drift.accept)
        return self._with(models=models, drift=drift, batch=None, cluster=Cluster(), keep=Keep())

    def for_export(self, *names: str) -> "Job":
        """`only`, and without what matters first when the models are scored."""
        evaluation = Evaluation(min_cases=self.config.evaluation.min_cases)
        return self.only(*names)._with(evaluation=evaluation, drift=Drift())

    def for_training(self, *names: str) -> "Job":
        """`for_export`, and without the serving rules."""
        recommend = Recommend(**{key: getattr(self.config.recommend, key) for key in _SHAPES_TRAINING})
        models = {name: replace(self.config.models[name], half_life_days=None) for name in names}
        return self.for_export(*names)._with(recommend=recommend, models=models)

    def _with(self, **sections: object) -> "Job":
        return self._replace(config=replace(self.config, **sections))
