"""The config and the requests of docs/purchase-logs.md, against order lines with planted habits."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
from upath import UPath

from afra.data.sequences.generate import generate
from afra.schemas.config_file import config_from_text
from afra.schemas.dataset import Dataset
from afra.serving.client.recommender import Recommender
from tests.training import train

PAGE = (Path(__file__).parents[2] / "docs" / "purchase-logs.md").read_text()
STAPLES = ["coffee", "tea", "milk", "oats", "eggs", "butter"]
MEALS = [("pasta", "pesto"), ("tortillas", "salsa"), ("rice", "curry"), ("buns", "burgers"), ("kettle", "mugs")]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def order_lines():
    """Each week a customer orders their own staple, and the two items of any meal."""
    random, lines = np.random.default_rng(0), []
    for customer in range(120):
        for week in range(8):
            time = pd.Timestamp("2025-01-27") + pd.Timedelta(weeks=week, hours=customer % 24)
            skus = sorted([STAPLES[customer % 6], *MEALS[random.integers(5)]])
            lines += [(f"u{customer}", f"{customer}-{week}", sku, time, 1, 2.5) for sku in skus]
    shown = pd.read_csv(io.StringIO(blocks("csv")[0]))
    return pd.concat([shown, pd.DataFrame(lines, columns=shown.columns)])


def test_each_carousel_of_the_page_finds_what_was_planted(tmp_path):
    order_lines().to_csv(tmp_path / "orders.csv", index=False)
    config, root = config_from_text(blocks("yaml")[0], tmp_path, models=["co_occurrence"]), UPath(tmp_path)
    generate(config, Dataset(root / "data"))
    train(config, "co_occurrence", Dataset(root / "data"), root / "model")
    lists = Recommender(root / "model").recommend([json.loads(block) for block in blocks("json")])
    next_basket, again, new, cart, together, after_return = ([item for item, _ in found] for found in lists)
    history = {"coffee", "pasta", "pesto", "kettle"}
    assert next_basket[0] == "coffee"
    assert (again[0], set(again)) == ("coffee", history)
    assert len(set(new) - history) == 3
    assert set(cart[:2]) == {"pesto", "salsa"}
    assert together[0] == "pesto"
    assert after_return[0] == "coffee"
    assert "kettle" not in after_return
