"""The JSON bodies of TF Serving's REST calls: https://www.tensorflow.org/tfx/serving/api_rest."""

import base64
from typing import Any, TypeVar

import msgspec
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from msgspec import UNSET, Struct, UnsetType
from tensorflow.core.example.example_pb2 import Example

from afra.schemas.errors import InputError
from afra.schemas.request import MAX_BATCH
from afra.serving.client.encoding import check_names
from afra.serving.client.recommender import SIGNATURE, Recommender
from afra.serving.service.calls.bodies import parse


class _Call(Struct, forbid_unknown_fields=True, kw_only=True):
    signature_name: str = ""


class _Classify(_Call):
    examples: list[dict[str, Any]]
    context: dict[str, Any] = {}  # fields that all the examples share


class _Predict(_Call):
    instances: list[Any] | UnsetType = UNSET
    inputs: list[Any] | dict[str, Any] | UnsetType = UNSET


C = TypeVar("C", bound=_Call)


def classify(model: Recommender, body: bytes) -> bytes:
    call = _parse(body, _Classify)
    _check_count("examples", call.examples)
    requests = ({**call.context, **example} for example in call.examples)
    serialized = [model.encode({name: _field(name, value) for name, value in fields.items()}) for fields in requests]
    rows = zip(*_ask(model, serialized), strict=True)
    return msgspec.json.encode({"results": [list(zip(*row, strict=True)) for row in rows]})


def predict(model: Recommender, body: bytes) -> bytes:
    call = _parse(body, _Predict)
    if call.instances is not UNSET and call.inputs is UNSET:
        classes, scores = _ask(model, _examples(model, "instances", [_unnamed(row) for row in call.instances]))
        rows = [{"classes": items, "scores": values} for items, values in zip(classes, scores, strict=True)]
        return msgspec.json.encode({"predictions": rows})
    if call.inputs is not UNSET and call.instances is UNSET:
        classes, scores = _ask(model, _examples(model, "inputs", _unnamed(call.inputs)))
        return msgspec.json.encode({"outputs": {"classes": classes, "scores": scores}})
    raise InputError("expected exactly one of the keys `instances` and `inputs`")


def status(version: int) -> bytes:
    state = {"version": str(version), "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    return msgspec.json.encode({"model_version_status": [state]})


def metadata(name: str, version: int, model: Recommender) -> bytes:
    signature = MessageToDict(model.signature, including_default_value_fields=True, preserving_proto_field_name=True)
    return msgspec.json.encode(
        {
            "model_spec": {"name": name, "signature_name": "", "version": str(version)},
            "metadata": {"signature_def": {"signature_def": {SIGNATURE: signature}}},
        }
    )


def _parse(body: bytes, shape: type[C]) -> C:
    call = parse(body, shape)
    if call.signature_name not in ("", SIGNATURE):
        raise InputError(f'Serving signature name: "{call.signature_name:.100}" not found in signature def')
    return call


def _check_count(key: str, requests: object) -> None:
    if not isinstance(requests, list) or not 1 <= len(requests) <= MAX_BATCH:
        raise InputError(f"`{key}` must be a list of 1 to {MAX_BATCH:,} requests")


def _field(name: str, value: Any) -> Any:
    if value is None:
        raise InputError(f"`{name:.100}` is null: leave it out")
    if isinstance(value, list):
        return [_bytes(name, item) if isinstance(item, dict) else item for item in value]
    return _bytes(name, value) if isinstance(value, dict) else value


def _bytes(name: str, value: Any) -> bytes:
    match value:
        case str():
            return value.encode()
        case {"b64": str(text), **others} if not others:
            try:
                return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
            except ValueError:
                raise InputError(f"`{name:.100}`: Unable to base64 decode") from None
    raise InputError(f'`{name:.100}`: expected text or {{"b64": "..."}}; the Classify call takes fields as plain JSON')


def _unnamed(value: Any) -> Any:
    """The signature has one input, so naming it is optional."""
    return value["inputs"] if isinstance(value, dict) and value.keys() == {"inputs"} else value


def _examples(model: Recommender, key: str, values: Any) -> list[bytes]:
    _check_count(key, values)
    serialized = [_bytes(key, value) for value in values]
    for number, example in enumerate(serialized):
        try:
            check_names(Example.FromString(example).features.feature, model.card.context)
        except DecodeError:
            raise InputError(f"`{key}`: element {number} is not a serialized tf.Example") from None
    return serialized


def _ask(model: Recommender, serialized: list[bytes]) -> tuple[list[list[str]], list[list[float]]]:
    classes, scores = model.run(serialized)
    return [[item.decode() for item in row] for row in classes.tolist()], scores.tolist()
