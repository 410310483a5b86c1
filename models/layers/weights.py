"""A network's weights by name, such as `encoder/blocks/0/attention/project/kernel`: the path of attributes to each."""

from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from afra.models.features.keys import State, remap_rows
from afra.models.layers.basic import KeyedTable
from afra.schemas.errors import InputError


def named_weights(network: tf.keras.layers.Layer) -> dict[str, tf.Variable]:
    return {name: part for name, part in _parts(network, "") if isinstance(part, tf.Variable) and part.trainable}


def weights_state(network: tf.keras.layers.Layer, prefix: str) -> State:
    """Every weight, and beside the rows of a keyed table their keys."""
    state = {prefix + name: weight.numpy() for name, weight in named_weights(network).items()}
    return state | {f"{prefix}{name}/keys": keys for name, keys in _row_keys(network).items()}


def load_weights(network: tf.keras.layers.Layer, state: State, prefix: str) -> None:
    """The reverse. Rows follow their keys into today's tables, and a new key's row is zero."""
    row_keys = _row_keys(network)
    for name, weight in named_weights(network).items():
        values = state.get(prefix + name)
        if values is not None and name in row_keys:
            values = remap_rows(values, state[f"{prefix}{name}/keys"], row_keys[name])
        if values is None or values.shape != weight.shape:
            raise InputError(f"the model was trained with other columns, so its `{name}` does not fit; train it again")
        weight.assign(values)


def _row_keys(network: tf.keras.layers.Layer) -> State:
    return {f"{name}/rows": part.keys for name, part in _parts(network, "") if isinstance(part, KeyedTable)}


def _parts(holder: Any, path: str) -> Iterator[tuple[str, Any]]:
    """All that the public attributes of a layer lead to, at any depth."""
    children: Mapping[Any, Any] = {}
    if isinstance(holder, tf.keras.Sequential):
        children = dict(enumerate(holder.layers))
    elif isinstance(holder, tf.keras.layers.Layer):
        children = {name: child for name, child in vars(holder).items() if not name.startswith("_")}
    elif isinstance(holder, list):
        children = dict(enumerate(holder))
    elif isinstance(holder, Mapping):
        children = holder
    for name, child in children.items():
        yield f"{path}{name}", child
        yield from _parts(child, f"{path}{name}/")
