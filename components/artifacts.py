"""The artifact types of AFRA's own, and where things lie inside an artifact.

On a cluster, TFX finds a type's class by importing its name, so `afra` offers each under that name.
"""

from tfx.types import Artifact
from tfx.utils.path_utils import serving_model_dir
from upath import UPath

from afra.schemas.dataset import Dataset
from afra.schemas.files import locate, write_json

Artifacts = dict[str, list[Artifact]]


class DataProfile(Artifact):
    """The counts that the next run's data is compared with."""

    TYPE_NAME = "afra.DataProfile"


class BaselineModels(Artifact):
    """A folder for each baseline, named for it."""

    TYPE_NAME = "afra.BaselineModels"


def dataset_in(examples: Artifact) -> Dataset:
    return Dataset(locate(examples.uri))


def model_in(model: Artifact) -> UPath:
    return locate(serving_model_dir(model.uri))


def set_blessing(blessing: Artifact, blessed: bool, reason: str) -> None:
    """As TFX's own Evaluator does, so that any Pusher can read it."""
    blessing.set_int_custom_property("blessed", int(blessed))
    write_json(locate(blessing.uri) / ("BLESSED" if blessed else "NOT_BLESSED"), reason)
