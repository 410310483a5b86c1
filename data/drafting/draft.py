"""Drafts a commented config, and tries it on the tables so that its split leaves enough test cases."""

import json
import logging
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from upath import UPath

from afra.data.drafting.guess import Sample, called, guess_features, guess_id, guess_time, hinting, sample
from afra.data.sequences.ingestion import check_tables
from afra.data.sources.sources import plain_name
from afra.schemas.config.checks import MAX_ENTITIES, require
from afra.schemas.config.evaluation import Evaluation
from afra.schemas.config.tables import Table
from afra.schemas.config_file import config_from_text
from afra.schemas.errors import InputError
from afra.schemas.request import REQUEST_FIELDS
from afra.schemas.summary import Summary

log = logging.getLogger(__name__)
MAX_CONTEXT_VALUES = 300
MIN_CASES = Evaluation().min_cases
COMMENTS = {
    "user": "whose events form one history",
    "item": "what the event is on",
    "order": "orders events that have the same time, or none",
    "action": "what the user did",
    "context": "known when a list is asked for",
    "id": "holds the same ids as events.item",
    "available": "only these items are recommended",
    "seen": "or drop: never recommend what a history holds",
    "test_days": "the log's last days are the test",
    "leave_last": "each user's last event is the test",
    "min_cases": f"lowered from {MIN_CASES} for so small a log: its metrics will be noisy",
}


def draft_config(events: Table, items: Table | None, folder: UPath, given: Mapping[str, str]) -> str:
    """The text of a config that is to lie in `folder`. `given` holds the columns of roles that the user has named."""
    rows = sample(events, given.values())
    item_rows = None if items is None else rows if items.path == events.path else sample(items, given.values())
    source = _events(rows, item_rows, given)
    entities = _entities(rows, item_rows, source)
    target = next(iter(entities))
    if item_rows:
        entities[target] = _located(item_rows.reading, folder) | entities[target]
    recommend = {"entity": target} if len(entities) > 1 else {}
    raw = {
        "name": re.sub(r"\W+", "-", folder.resolve().name).strip("-")[:60] or "shop",
        "events": _located(events, folder) | source,
        "entities": entities,
        "recommend": recommend | {"seen": "keep"},
    }
    try:
        summary = _tried(raw, folder)
        raw["split"] = _split(summary)
        if raw["split"] != {"test_days": 1} and summary.days:
            summary = _tried(raw, folder)
        if 0 < summary.cases < MIN_CASES:
            raw["evaluation"] = {"min_cases": summary.cases}
            summary = _tried(raw, folder)
        for stop in summary.stops:
            log.warning("The draft needs a change before it runs: %s", stop)
    except InputError as error:
        log.warning("The draft needs a change before it runs: %s", error)
    used = [name for section in (source, entities[target]) for name in _flat(section.values())]
    lines = ["# Drafted from the tables' columns: look over each guess. Paths are relative to this file.", *_lines(raw)]
    lines.append("models:  # a run is judged by the first\n  afra: {}\n  ltr: {}\n  popularity: {}")
    if unused := [name for name in dict.fromkeys(rows.names + (item_rows or rows).names) if name not in used]:
        lines.append(f"# Columns not used: {_value(unused)}")
    return "\n".join(lines) + "\n"


def _events(rows: Sample, item_rows: Sample | None, given: Mapping[str, str]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for role, name in given.items():
        require(plain_name(name), map(plain_name, rows.names), f"--{role}")
        keys[role] = next(column for column in rows.names if plain_name(column) == plain_name(name))

    def free() -> list[str]:
        return [name for name in rows.names if name not in _flat(keys.values())]

    keys.setdefault("user", guess_id("user", rows, free()))
    shared = [name for name in free() if item_rows and item_rows is not rows and name in item_rows.names]
    keys.setdefault("item", guess_id("item", rows, free(), shared))
    time = guess_time(rows, free())
    keys.setdefault("time", time[0] if len(time) == 1 else time)
    keys.setdefault("order", next((name for name in called("order", free()) if rows.holds(name, "number")), None))
    for role in ("user", "item", "order" if keys["order"] else "time"):
        if not keys[role]:
            choice = "--time, or --order for a log without times" if role == "time" else f"--{role}"
            known = ", ".join(rows.names[:60])
            raise InputError(f"{rows.reading.path}: no column looks like the {role}; name one with {choice}: {known}")
    for role in ("action", "entity"):
        keys[role] = next((name for name in called(role, free()) if 1 < rows.distinct(name) <= MAX_ENTITIES), None)
    context = [name for name in hinting("context", free()) if name not in REQUEST_FIELDS]
    keys["context"] = [name for name in context if 1 < rows.distinct(name) <= MAX_CONTEXT_VALUES]
    return {role: keys[role] for role in ("user", "item", "time", "order", "action", "entity", "context") if keys[role]}


def _entities(rows: Sample, item_rows: Sample | None, source: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The first is the one to recommend: the one that the items table describes, or else the most frequent."""
    keys: dict[str, Any] = {}
    ids: set[str] = set()
    if item_rows:
        names = item_rows.names
        same = [name for name in names if plain_name(name) in (plain_name(source["item"]), "id")]
        column = next(iter(same), None) or guess_id("item", item_rows, names) or names[0]
        others = [name for name in names if name != column]
        if item_rows is rows:
            others = [name for name in others if name not in _flat(source.values()) and rows.follows(name, column)]
        keys = {"id": column, **guess_features(item_rows, others, item_rows.distinct(column))}
        ids = set(item_rows.table[column].to_pylist())
    if "entity" not in source:
        return {"item": keys}
    query = "SELECT a, list(DISTINCT b) FROM rows WHERE a IS NOT NULL GROUP BY a ORDER BY count(*) DESC, a"
    named = rows.ask(query, source["entity"], source["item"])
    named.sort(key=lambda row: -len(ids.intersection(row[1])) / len(row[1]))
    return {name: {} for name, _ in named} | {named[0][0]: keys}


def _split(summary: Summary) -> dict[str, Any]:
    """The fewest days that give steady metrics, or else enough for the gate, and leave most of the log to train on."""
    dates = np.array(list(summary.days), "datetime64[D]")[::-1]
    share = np.cumsum(list(summary.days.values())[::-1]) / summary.events
    for cases, most in ((5 * MIN_CASES, 0.2), (MIN_CASES, 0.5)):
        fits = (share * (summary.cases + summary.trained_targets) >= cases) & (share <= most)
        if fits.any():
            return {"test_days": int((dates[0] - dates[fits.argmax()]).astype(int)) + 1}
    return {"leave_last": True}


def _tried(raw: dict[str, Any], folder: UPath) -> Summary:
    return check_tables(config_from_text("\n".join(_lines(raw)), folder))


def _located(table: Table, folder: UPath) -> dict[str, Any]:
    local = not (folder.protocol or UPath(table.path).protocol)
    near = local and os.path.commonpath([table.path, folder.path]) != "/"
    path = os.path.relpath(os.path.realpath(table.path), folder.resolve().path) if near else table.path
    return {"path": path} | ({"encoding": table.encoding} if table.encoding else {})


def _flat(values: Iterable[Any]) -> list[Any]:
    return [one for value in values for one in (value if isinstance(value, list) else [value])]


def _lines(section: dict[str, Any], indent: str = "") -> list[str]:
    lines = []
    for key, value in section.items():
        if isinstance(value, dict):
            lines += [f"{indent}{_value(key)}:{'' if value else ' {}'}", *_lines(value, indent + "  ")]
        else:
            lines.append(f"{indent}{key}: {_value(value)}" + (f"  # {COMMENTS[key]}" if key in COMMENTS else ""))
    return lines


def _value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, str) and re.fullmatch(r"[\w./][\w./*()-]*( [\w()]+)*", value) and value.lower() != "null":
        return value
    return json.dumps(value, ensure_ascii=not str(value).isprintable())
