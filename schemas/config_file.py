"""Reads a config file, applies the command's overrides, and checks that the sections agree."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, TypeVar

import msgspec
import yaml
from msgspec.structs import replace

from afra.schemas.config import Config, Entity
from afra.schemas.errors import InputError
from afra.schemas.files import Location, locate
from afra.schemas.kinds import KINDS, ModelOptions
from afra.schemas.request import REQUEST_FIELDS

DEFAULT_MODELS = ("afra", "ltr", "popularity")
STORE_WORDS = ("store", "shop", "market", "country")
T = TypeVar("T")


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to type, so that a column called `no` or `007` keeps its name."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        start: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def load_config(path: Location, overrides: Sequence[str] = (), models: Sequence[str] = ()) -> Config:
    """`overrides` are `key.path=value`; `models` picks from the config's models or names bare kinds."""
    file = locate(path)
    try:
        raw = yaml.load(file.read_bytes(), _TextLoader)
        if not isinstance(raw, dict):
            raise InputError("expected a mapping with at least an `events` section")
        raw["models"] = raw.get("models") or {name: {} for name in DEFAULT_MODELS}
        if models:
            raw["models"] = {name: raw["models"].get(name) for name in models}
        for override in overrides:
            _override(raw, override)
        _anchor_paths(raw, file.parent)
        return parse_config(raw)
    except (OSError, yaml.YAMLError, InputError) as error:
        raise InputError(f"{path}: {error}") from None


def parse_config(raw: dict[str, Any]) -> Config:
    """A checked config from plain values, such as those of `msgspec.to_builtins(config)`."""
    entities = {name: entity or {} for name, entity in (raw.get("entities") or {"item": {}}).items()}
    config = _convert({**raw, "entities": entities}, Config, "")
    models = {name: _model_options(name, options or {}) for name, options in config.models.items()}
    recommend = config.recommend
    if not recommend.entity and len(entities) == 1:
        recommend = replace(recommend, entity=next(iter(entities)))
    if recommend.category is None and "category" in config.entities.get(recommend.entity, Entity()).categorical:
        recommend = replace(recommend, category="category")
    events = config.events
    if events.store is None and events.context:
        likely = [column for word in STORE_WORDS for column in events.context if word in column.lower()]
        events = replace(events, store=(likely or events.context)[0])
    config = replace(config, events=events, models=models, recommend=recommend)
    _check(config)
    return config


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    known = list(known)
    nearest = difflib.get_close_matches(word, known, n=1)
    return f"did you mean `{nearest[0]}`?" if nearest else f"known: {', '.join(known) or 'none'}"


def _override(raw: dict[str, Any], override: str) -> None:
    key, equals, value = override.partition("=")
    if not equals:
        raise InputError(f"--set {override}: expected KEY.PATH=VALUE")
    *parents, last = key.split(".")
    for parent in parents:
        raw[parent] = raw = raw.get(parent) or {}
        if not isinstance(raw, dict):
            raise InputError(f"--set {override}: `{parent}` is not a section")
    raw[last] = yaml.load(value, _TextLoader)


def _anchor_paths(section: dict[str, Any], folder: Location) -> None:
    for key, value in section.items():
        if isinstance(value, dict):
            _anchor_paths(value, folder)
        elif key == "path" and isinstance(value, str):
            section[key] = str(locate(value, folder))


def _convert(raw: Any, section: type[T], prefix: str) -> T:
    try:
        return msgspec.convert(raw, section, strict=False)
    except msgspec.ValidationError as error:
        message = str(error).replace("`$.", f"`{prefix}")
        if unknown := re.search(r"unknown field `(.*?)`", message):
            message = f"unknown key `{prefix}{unknown[1]}`; {suggest(unknown[1], _keys(section))}"
        raise InputError(message) from None


def _keys(section: type) -> list[str]:
    definitions = msgspec.json.schema(section)["$defs"].values()
    return sorted({key for definition in definitions for key in definition["properties"]})


def _model_options(name: str, options: dict[str, Any]) -> ModelOptions:
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,39}", name, re.ASCII):
        raise InputError(f"models.{name}: a model's name is up to 40 letters, digits, `_` and `-`")
    kind = options.get("kind", name)
    _require(kind, KINDS, f"models.{name}.kind")
    return _convert({**options, "kind": kind}, KINDS[kind].options, f"models.{name}.")


def _require(name: str, known: Iterable[str], key: str) -> None:
    if name not in known:
        raise InputError(f"{key}: `{name}` is unknown; {suggest(name, known)}")


def _check(config: Config) -> None:
    entities, recommend = config.entities, config.recommend
    if len(entities) > 1 and not (config.events.entity and recommend.entity):
        raise InputError("with more than one entity, `events.entity` and `recommend.entity` are needed")
    _require(recommend.entity, entities, "recommend.entity")
    for name, entity in entities.items():
        if entity.members:
            _require(entity.members.entity, entities, f"entities.{name}.members.entity")
    columns = entities[recommend.entity].categorical
    if recommend.max_run:
        _require(recommend.max_run.column, columns, "recommend.max_run.column")
    if recommend.category:
        _require(recommend.category, columns, "recommend.category")
    if recommend.actions is not None and not config.events.action:
        raise InputError("`recommend.actions` needs `events.action`")
    if clash := sorted(set(config.events.context) & set(REQUEST_FIELDS)):
        raise InputError(f"events.context: `{clash[0]}` is the name of a request field")
    if config.split.leave_last and config.split.test_days:
        raise InputError("split: give `test_days` or `leave_last`, not both")
    for name, options in config.models.items():
        for entity_name in options.history or ():
            _require(entity_name, entities, f"models.{name}.history")
        if options.kind == "content_knn" and not any(entity.vector for entity in entities.values()):
            raise InputError(f"models.{name}: `content_knn` compares vectors, and no entity has a `vector` column")
        by_category = (
            getattr(options, "category_embedding", None) or getattr(options, "negatives_from", "") == "category"
        )
        if by_category and not recommend.category:
            raise InputError(f"models.{name}: name the target's category column in `recommend.category`")
