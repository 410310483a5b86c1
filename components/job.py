"""What a step is told, the config and the output folder, as one text parameter: a cluster has no shared disk."""

import json
import re
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from afra.schemas.config.checks import require
from afra.schemas.config.evaluation import Evaluation
from afra.schemas.config.operations import Cluster, Drift
from afra.schemas.config.root import Config
from afra.schemas.config_file import parse_config
from afra.schemas.errors import InputError
from afra.schemas.files import Location
from afra.schemas.kinds import PopularityOptions
from afra.storage.output import Output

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
        """With a popularity model for the gate to compare with, if the config has none."""
        models = self.config.models
        if any(options.kind == "popularity" for options in models.values()):
            return self
        name = "popularity"
        while name in models:
            name += "_"
        return self._replace(config=replace(self.config, models={**models, name: PopularityOptions(kind="popularity")}))

    def only(self, *names: str) -> "Job":
        """Without other models and the sections on operations, so that a change to those does not repeat a step."""
        models = {name: self.config.models[name] for name in names}
        return self._replace(config=replace(self.config, models=models, drift=Drift(), batch=None, cluster=Cluster()))

    def for_training(self, *names: str) -> "Job":
        """`only`, and without what matters first when the models are scored."""
        config = self.only(*names).config
        return self._replace(config=replace(config, evaluation=Evaluation(min_cases=config.evaluation.min_cases)))
