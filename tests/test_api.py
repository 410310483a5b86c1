"""The Python API, through the examples of its page."""

import re
from pathlib import Path

import pandas as pd
import pytest
from upath import UPath

import afra
from tests.builders import START, config_for, small_shop, write_dataset
from tests.training import train


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, (shop, log) = tmp_path_factory.mktemp("api"), small_shop()
    options = {"kind": "afra", "width": 16, "layers": 1, "length": 8, "max_steps": 30}
    train(config_for(shop, {"m": options}), "m", write_dataset(folder / "data", shop, log), UPath(folder / "model"))
    return afra.load(folder / "model")


@pytest.mark.parametrize(
    "spell",
    [
        lambda seconds: seconds,
        lambda seconds: pd.to_datetime(seconds, unit="s"),
        lambda seconds: pd.to_datetime(seconds, unit="s", utc=True).dt.tz_convert("Asia/Tokyo"),
        lambda seconds: pd.to_datetime(seconds, unit="s").dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
    ],
)
def test_a_table_of_events_gives_each_users_own_request(model, spell):
    events = pd.DataFrame(
        {
            "user_id": [7, 8, 7],
            "item_id": ["o5", "o2", "a1"],
            "entity": pd.Categorical(["outfit", "outfit", "article"]),
            "timestamp": spell(pd.Series([START + 60, START, START])),
            "country": ["FR", None, "DE"],
        }
    )
    table = model.recommend_for(events, k=3, now=START + 99)
    by_hand = {
        7: {
            "item_id": ["a1", "o5"],
            "entity": ["article", "outfit"],
            "timestamp": [START, START + 60],
            "country": "FR",
        },
        8: {"item_id": "o2", "entity": "outfit", "timestamp": START},
    }
    for user, request in by_hand.items():
        rows, expected = table[table.user_id == user], dict(model.recommend(**request, k=3, now=START + 99))
        assert (rows.item_id.tolist(), rows["rank"].tolist()) == (list(expected), [1, 2, 3])
        assert rows.score.tolist() == pytest.approx(list(expected.values()), rel=1e-4)


def test_mistakes_are_named(model, tmp_path):
    with pytest.raises(afra.InputError, match="did you mean `exclude`"):
        model.recommend(exclud=["o1"])
    with pytest.raises(afra.InputError, match="`user_id`"):
        model.recommend_for(pd.DataFrame({"item_id": ["o1"]}))
    with pytest.raises(afra.InputError, match="`timestamp`"):
        model.recommend_for(pd.DataFrame({"user_id": [1], "item_id": ["o1"], "timestamp": ["01/02/2025"]}))
    with pytest.raises(afra.InputError, match="metrics.json"):
        afra.read_metrics(tmp_path)


def test_the_pages_examples_run(tmp_path, monkeypatch):
    from afra.datasets.shop import simulate

    monkeypatch.chdir(tmp_path)
    config = simulate(UPath(tmp_path / "shop"), events=30_000, articles=300, outfits=100, days=10)
    config.write_text(config.read_text() + "\nevaluation: {diagnostics: false}\n")
    page, names = (Path(__file__).parents[1] / "docs" / "python.md").read_text(), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)).replace("max_seconds", "max_steps"), names)
    assert names["metrics"] == afra.read_metrics("out")
    assert (
        names["table"].loc[("afra", "realtime", "all"), "ndcg@10"]
        > names["table"].loc[("popularity", "realtime", "all"), "ndcg@10"]
    )
    assert names["lists"].groupby("user_id").size().eq(5).all()
