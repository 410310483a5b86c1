"""A request as the serialized tf.Example that the exported graph takes."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from afra.schemas.config.checks import suggest
from afra.schemas.errors import InputError
from afra.schemas.model_card import ModelCard
from afra.schemas.request import REQUEST_FIELDS, Field

_CONTEXT = Field(str, 1)


def check_names(names: Iterable[str], context: Collection[str]) -> None:
    """The graph cannot see a field that it does not parse, so a misspelt `exclude` would be ignored."""
    for name in names:
        if name not in REQUEST_FIELDS and name not in context:
            raise InputError(f"unknown field `{name:.100}`; {suggest(name[:100], [*REQUEST_FIELDS, *context])}")


def check_supported(names: Iterable[str], card: ModelCard) -> None:
    """Nor can it see a field that is newer than it is."""
    for name in names:
        if name not in card.signature.fields and name not in card.context:
            raise InputError(
                f"{card.name} was exported before there was a field `{name}`: `afra refresh` brings it up to date"
            )


def as_list(value: Any) -> list[Any]:
    """A field's values. One string or integer stands for a list of one."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return [value] if isinstance(value, str | bytes | Mapping) or not isinstance(value, Collection) else list(value)


def encode_request(request: Mapping[str, Any]) -> bytes:
    """Each value is one string or integer, or a list of them; None leaves the field out."""
    example = tf.train.Example()
    features = example.features.feature
    for name, value in request.items():
        if value is None:
            continue
        field = REQUEST_FIELDS.get(name, _CONTEXT)
        values = as_list(value)
        if name == "candidates" and not values:
            values = [""]  # no item has this id, so even a graph that reads an empty list as none lists nothing
        if len(values) > field.limit:
            raise InputError(f"`{name}` has {len(values):,} values, and takes at most {field.limit:,}")
        try:
            if field.type is str:
                features[name].bytes_list.value.extend([v.encode() if isinstance(v, str) else v for v in values])
            else:
                features[name].int64_list.value.extend(values)
        except (TypeError, ValueError):
            expected = "text" if field.type is str else "64-bit integers"
            raise InputError(f"`{name}` takes {expected}, and got {value!r:.100}") from None
    return example.SerializeToString()
