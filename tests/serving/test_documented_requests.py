"""The requests of docs/serving.md and docs/merchandising.md, against a model of the simulated shop."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
from upath import UPath

from afra.data.sequences.generate import generate
from afra.datasets.shop import simulate
from afra.schemas.config.yaml_text import read_yaml
from afra.schemas.config_file import load_config
from afra.schemas.dataset import Dataset
from afra.serving.client.recommender import Recommender
from tests.training import train

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The model and the outfits, which have the further columns and the carousel of the page on merchandising."""
    root = UPath(tmp_path_factory.mktemp("documented"))
    config_file = simulate(root / "shop", events=10_000, articles=300, outfits=200, days=5)
    outfits = pd.read_parquet(root / "shop" / "outfits.parquet")
    outfits["stores"] = [["paris", "berlin"][: 1 + row % 2] for row in range(len(outfits))]
    outfits["margin"] = outfits.index * 7 % 40 + 1
    outfits.to_parquet(root / "shop" / "outfits.parquet")
    added = read_yaml(blocks("merchandising.md", "yaml")[0])
    settings = {f"entities.outfit.{key}": value for key, value in added["entities"]["outfit"].items()}
    settings |= {"recommend.carousels": added["recommend"]["carousels"], "evaluation.min_cases": 1}
    settings |= {"models.afra": {"max_steps": 20, "layers": 1, "live": False, "transitions": False, "own_items": False}}
    config = load_config(config_file, [f"{key}={json.dumps(value)}" for key, value in settings.items()], ["afra"])
    generate(config, Dataset(root / "data"))
    train(config, "afra", Dataset(root / "data"), root / "model")
    return Recommender(root / "model"), outfits.set_index("item_id")


def test_each_use_case_is_answered_as_the_page_shows(shop):
    model, outfits = shop
    examples = [json.loads(block) for block in blocks("serving.md", "json")]
    requests, replies = examples[::2], examples[1::2]
    assert len(requests) == 6
    for request, shown, found in zip(requests, replies, model.recommend(requests), strict=True):
        listed = outfits.loc[[item for item, _ in found]]
        assert len(listed) == len(shown["results"][0]) == request["k"]
        assert listed.in_stock.all()
        assert request.get("similar_to") not in listed.index
        if "filter" in request:
            assert {f"style={style}" for style in listed["style"]} == set(request["filter"])


def test_each_wish_of_a_merchandiser_comes_true(shop):
    model, outfits = shop
    created = pd.to_datetime(outfits.created_at, utc=True)
    now = {"now": int(created.max().timestamp())}
    scores = pd.Series(dict(model.recommend([now | {"k": 1000}])[0]))
    outfits, is_new = outfits.loc[scores.index], (created.max() - created[scores.index]).dt.days < 14
    in_berlin = outfits.stores.map(lambda stores: "berlin" in stores)

    def best(scores, k=5):
        assert len(scores) >= k
        return scores.nlargest(k).index.tolist()

    def placed(item, position):
        others = best(scores.drop(item), 4)
        return [*others[: position - 1], item, *others[position - 1 :]]

    expected = [
        best(scores[outfits.price < 250]),
        best(scores[in_berlin & outfits["style"].isin(["casual", "sporty"]) & (outfits.colour != "black")]),
        best(scores * outfits.margin),
        best(scores * (1 + 0.5 * (outfits.margin >= 30))),
        placed("o17", 2),
        placed(scores[is_new].idxmax(), 3),
        best((scores * outfits.margin)[in_berlin & (outfits.price < 250)], 6),
    ]
    found = model.recommend([now | json.loads(block) for block in blocks("merchandising.md", "json")])
    assert [[item for item, _ in listed] for listed in found] == expected
