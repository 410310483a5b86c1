"""Writes small tables, and reads a dataset back as plain values."""

import csv
import json
import struct
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace
from upath import UPath

from afra.data.sequences.ingestion import Engine, check_tables, write_dataset
from afra.data.sequences.reader import prepare
from afra.data.sequences.records import read_blocks
from afra.schemas.config_file import config_from_text
from afra.schemas.dataset import Dataset
from afra.schemas.sequences import DAY, Part, Sequences
from afra.schemas.summary import read_summary

START = 19_800 * DAY  # 2024-03-18


class Event(NamedTuple):
    item: str
    part: Part
    time: int
    entity: str
    target: bool
    action: str | None
    context: tuple


def write(path, header, rows):
    names = header.split(",")
    if path.suffix == ".parquet":
        pq.write_table(pa.table({name: [row[n] for row in rows] for n, name in enumerate(names)}), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in rows))
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows([names, *rows])


def clicks(count=60, days=6):
    """Six users and five items, spread evenly over the days."""
    return [(f"u{n % 6}", f"i{n % 5}", START + n * days * DAY // count) for n in range(count)]


def configure(folder, text="", events="path: events.csv"):
    least = "" if "evaluation" in text else "evaluation: {min_cases: 1}"
    return config_from_text(f"events: {{{events}}}\n{least}\n{text}", folder)


def checked(folder, rows, text="", events="", header="user_id,item_id,timestamp"):
    write(folder / "events.csv", header, rows)
    return check_tables(configure(folder, text, f"path: events.csv, {events}"))


def built(config, folder, handover=None):
    """The steps of `generate` without Beam, which costs more than a tiny log does."""
    dataset = Dataset(UPath(folder) / "dataset")
    dataset.records_folder.mkdir(parents=True)
    untested = replace(config, evaluation=replace(config.evaluation, min_cases=0))  # so that nothing stops it
    write_dataset(Engine(), prepare(untested, UPath(folder) / "scratch", handover), dataset)
    return dataset, read_summary(dataset)


def records(dataset):
    found = []
    for file in dataset.record_files:
        data = UPath(file).read_bytes()
        while data:
            (length,) = struct.unpack_from("<Q", data)
            found.append(data[12 : 12 + length])
            data = data[16 + length :]
    return found


def sequences(dataset):
    return Sequences.join(list(read_blocks(dataset.record_files)))


def histories(dataset):
    catalogue, result = dataset.catalogue, defaultdict(list)
    block = sequences(dataset)
    for n in np.arange(len(block)):
        entity = catalogue.entities[block.entity[n]]
        vocabularies = (catalogue.actions, *catalogue.context.values())
        codes = (block.action[n], *block.context[n])
        action, *context = ((*one.values, None)[code] for one, code in zip(vocabularies, codes, strict=True))
        item, part = entity.ids[block.item[n]].as_py(), Part(block.part[n])
        event = Event(item, part, int(block.time[n]), entity.name, bool(block.target[n]), action, tuple(context))
        result[block.users[block.user[n]].as_py()].append(event)
    return dict(result)
