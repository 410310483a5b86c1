"""Hands AFRA's split of a log to RecTools, and returns what it measured."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from upath import UPath

from afra.data.sequences.generate import generate
from afra.data.sequences.records import read_blocks
from afra.schemas.config_file import load_config
from afra.schemas.dataset import Dataset
from afra.schemas.sequences import Part, Sequences


def run_peer(python: str, config_file: Path, model: dict, seconds: float, points: int) -> dict:
    """`curve` has the test NDCG@10 at `points` moments of training; `request_ms` is for one history of 100 events."""
    config = load_config(config_file)
    with tempfile.TemporaryDirectory() as folder:
        dataset = Dataset(UPath(folder, "dataset"))
        generate(config, dataset)
        tables = _tables(dataset)
        for name, table in tables.items():
            table.to_parquet(Path(folder, name))
        job = {"tables": list(tables), "model": model, "seconds": seconds, "points": points}
        job["drop_seen"] = config.recommend.seen == "drop"
        command = [python, str(Path(__file__).with_name("rectools_peer.py")), folder, json.dumps(job)]
        return json.loads(subprocess.check_output(command, stderr=sys.stderr).splitlines()[-1])


def _tables(dataset: Dataset) -> dict[str, pd.DataFrame]:
    events, catalogue = Sequences.join(list(read_blocks(dataset.record_files))), dataset.catalogue
    item, cases = (
        catalogue.numbers(events.entity, events.item),
        np.flatnonzero(events.target & (events.part == Part.TEST)),
    )
    lengths = events.position[events.basket_start[cases]]
    history = np.concatenate(
        [np.arange(end - length, end) for end, length in zip(events.basket_start[cases], lengths, strict=True)]
    )
    features = [pd.DataFrame({"id": [0], "feature": [""], "value": [0]})[:0]]
    for column in catalogue.target.columns("categorical"):
        lists = catalogue.target.categorical(column)[1]
        features.append(pd.DataFrame({"id": lists.owners + 1, "feature": column, "value": lists.codes}))
    log = pd.DataFrame({"user_id": events.user, "item_id": item, "target": events.target})
    return {
        "train": log[events.part == Part.TRAIN],
        "histories": pd.DataFrame({"user_id": np.repeat(cases, lengths), "item_id": item[history]}),
        "cases": pd.DataFrame({"user_id": cases, "item_id": item[cases]}),
        "features": pd.concat(features, ignore_index=True),
    }
