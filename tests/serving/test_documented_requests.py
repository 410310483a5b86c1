"""The requests of docs/serving.md, against a model of the simulated shop."""

import json
import re
from pathlib import Path

import pandas as pd
from upath import UPath

from afra.data.sequences.generate import generate
from afra.datasets.shop import simulate
from afra.schemas.config_file import load_config
from afra.schemas.dataset import Dataset
from afra.serving.client.recommender import Recommender
from tests.training import train

PAGE = Path(__file__).parents[2] / "docs" / "serving.md"


def test_each_use_case_is_answered_as_the_page_shows(tmp_path):
    root, small = UPath(tmp_path), ["models.afra.max_steps=20", "models.afra.layers=1", "evaluation.min_cases=1"]
    config = load_config(simulate(root / "shop", events=10_000, articles=300, outfits=200, days=5), small, ["afra"])
    generate(config, Dataset(root / "data"))
    train(config, "afra", Dataset(root / "data"), root / "model")
    outfits = pd.read_parquet(tmp_path / "shop" / "outfits.parquet").set_index("item_id")
    blocks = [json.loads(block) for block in re.findall(r"```json\n(.*?)```", PAGE.read_text(), re.DOTALL)]
    requests, replies = blocks[::2], blocks[1::2]
    assert len(requests) == 6
    for request, shown, found in zip(requests, replies, Recommender(root / "model").recommend(requests), strict=True):
        listed = outfits.loc[[item for item, _ in found]]
        assert len(listed) == len(shown["results"][0]) == request["k"]
        assert listed.in_stock.all()
        assert request.get("similar_to") not in listed.index
        if "filter" in request:
            assert {f"style={style}" for style in listed["style"]} == set(request["filter"])
