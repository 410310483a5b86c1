"""YAML as plain values, within limits. Scalars stay text for the schema to type, so a column called `007` survives."""

import itertools
from collections.abc import Iterator
from typing import Any

import yaml

from afra.schemas.errors import InputError

MAX_BYTES = 2**17
MAX_DEPTH = 16
MAX_VALUES = 20_000  # with every alias written out


class _ShallowLoader(yaml.SafeLoader):
    def fetch_more_tokens(self) -> None:
        _limit_depth(self.flow_level + len(self.indents))  # while scanning, which is slow on deep nesting
        super().fetch_more_tokens()


def read_yaml(text: bytes | str) -> Any:
    if len(text) > MAX_BYTES:
        raise InputError(f"a config has at most {MAX_BYTES:,} bytes")
    try:
        node = yaml.compose(text, _ShallowLoader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{line}{', '.join(filter(None, (error.context, error.problem)))}") from None
    except yaml.YAMLError as error:
        raise InputError(f"save it as UTF-8 text: {str(error).splitlines()[0]}") from None
    return node and _plain(node, 1, itertools.count(1))


def _limit_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"a config is nested at most {MAX_DEPTH} deep")


def _plain(node: yaml.Node, depth: int, counter: Iterator[int]) -> Any:
    _limit_depth(depth)
    if next(counter) > MAX_VALUES:
        raise InputError(f"a config has at most {MAX_VALUES:,} values, with its aliases written out")
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag.endswith(":null") else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_plain(child, depth + 1, counter) for child in node.value]
    own: dict[str, Any] = {}
    merged: dict[str, Any] = {}
    for key, child in node.value:
        value, line = _plain(child, depth + 1, counter), f"line {key.start_mark.line + 1}"
        if key.tag.endswith(":merge"):
            for section in value if isinstance(value, list) else [value]:
                if not isinstance(section, dict):
                    raise InputError(f"{line}: `<<` takes a section")
                merged = section | merged
        elif not isinstance(key, yaml.ScalarNode):
            raise InputError(f"{line}: a key is a plain name")
        elif key.value in own:
            raise InputError(f"{line}: `{key.value}` is given twice")
        else:
            own[key.value] = value
    return merged | own
