"""Audiences, reasons and lists from a table of order lines, in which tea goes with honey and pasta with sauce."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner
from upath import UPath

import afra
from afra.cli.main import app
from afra.data.sequences.generate import generate
from afra.schemas.config_file import load_config
from afra.schemas.dataset import Dataset
from afra.schemas.sequences import DAY
from afra.serving.batch.audience import audience_scores
from tests.builders import START
from tests.training import train

NOW = START + 100 * DAY
CONFIG = """
events: {path: lines.csv, basket: basket, value: value}
split: {leave_last: true}
evaluation: {min_cases: 1}
recommend: {carousels: {again: {seen: only, k: 2}}}
models: {co_occurrence: {}}
"""


def order(user, day, *items, value=5.0, basket=None):
    """Each line is scanned a second after the one before."""
    return [(user, item, START + day * DAY + n, basket or f"{user}-{day}", value) for n, item in enumerate(items)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng, lines = tmp_path_factory.mktemp("purchases"), np.random.default_rng(0), []
    for number in range(60):
        pair = ("tea", "honey") if number % 2 else ("pasta", "sauce")
        for day in (70, 80, 90, 99):
            lines += order(f"{pair[0]}{number}", day, *pair, f"other{rng.integers(20)}")
    lines += order("gone", 0, "tea", "honey")
    lines += order("returner", 1, "tea", "pasta") + order("returner", 2, "tea", value=-5.0, basket="returner-1")
    lines += order("returner", 3, "sauce") + order("returner", 4, "sauce") + order("returner", 5, "sauce")
    pd.DataFrame(lines, columns=["user_id", "item_id", "timestamp", "basket", "value"]).to_csv(
        folder / "lines.csv", index=False
    )
    (folder / "afra.yaml").write_text(CONFIG)
    config, dataset = load_config(folder / "afra.yaml"), Dataset(UPath(folder / "data"))
    generate(config, dataset)
    train(config, "co_occurrence", dataset, UPath(folder / "model"))
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return afra.load(folder / "model")


def command(*words):
    return CliRunner(mix_stderr=False).invoke(app, list(map(str, words)))


def test_an_audience_is_ranked_by_chance_and_by_who_still_comes(folder, model, tmp_path):
    flags = ["audience", folder / "model", "--config", folder / "afra.yaml", "--output", tmp_path / "audience.csv"]
    assert command(*flags, "--item-id", "honey", "--item-id", "tea", "-k", 30).exit_code == 0
    audience = pd.read_csv(tmp_path / "audience.csv")
    assert set(audience.user_id) == {f"tea{number}" for number in range(1, 60, 2)}
    assert audience["rank"].tolist() == list(range(1, 31))
    assert audience.score.is_monotonic_decreasing

    best, lines = audience.iloc[0], pd.read_csv(folder / "lines.csv")
    whole = (
        model.recommend_for(lines[lines.user_id == best.user_id], k=1000, now=NOW - DAY + 1).set_index("item_id").score
    )
    assert best.chance == pytest.approx(whole["honey"] + whole["tea"], rel=1e-4)
    baskets = sum(0.5 ** (days / 60) for days in (29, 19, 9, 0))  # each of three lines, with tea and honey
    assert best.score == pytest.approx(1 - np.exp(-(2 / 3 * 3 * baskets * best.chance + 1 / 3 * 2 * baskets)), rel=1e-4)
    assert "cannot recommend `hony`" in str(command(*flags, "--item-id", "hony").exception)


def test_own_purchases_do_not_overrule_a_model_that_expects_no_repeat():
    has_a_sofa, looks_for_one = audience_scores(np.array([1e-4, 0.01]), np.array([10, 10]), np.array([1, 0]))
    assert has_a_sofa == pytest.approx(1 - np.exp(-0.002))
    assert looks_for_one > has_a_sofa


def test_batch_lists_and_python_read_baskets_returns_and_carousels_alike(folder, model, tmp_path):
    flags = ["--events", folder / "lines.csv", "--output", tmp_path / "lists.parquet", "--now", NOW]
    assert command("recommend", folder / "model", *flags, "--carousel", "again").exit_code == 0
    shuffled = pd.read_csv(folder / "lines.csv").sample(frac=1, random_state=0)
    tables = pd.read_parquet(tmp_path / "lists.parquet"), model.recommend_for(shuffled, carousel="again", now=NOW)
    written, asked = (table.groupby("user_id").item_id.agg(list).to_dict() for table in tables)
    assert written == asked
    assert {len(items) for items in written.values()} == {2}
    assert set(written["returner"]) == {"pasta", "sauce"}


def test_without_the_item_that_a_reason_names_the_score_falls_the_most(folder, model):
    history = ["other3", "tea", "pasta", "other7"]
    explained = {item: (score, reason) for item, score, reason in model.explain(history, seen="drop", k=5)}
    for item, cause in (("honey", "tea"), ("sauce", "pasta")):
        score, reason = explained[item]
        assert (reason.kind, reason.item_id) == ("history", cause)
        without = {
            left_out: dict(model.recommend([other for other in history if other != left_out], exclude=history))[item]
            for left_out in history
        }
        assert min(without, key=without.get) == cause
        assert reason.factor == pytest.approx(score / without[cause], rel=1e-3)
    assert {reason.kind for _, _, reason in model.explain(history, carousel="again")} == {"repeat"}

    printed = command("recommend", folder / "model", "--cart", "tea", "-k", 1, "--reasons", "--json").stdout
    (row,) = json.loads(printed)
    assert (row["item_id"], row["reason"]["kind"], row["reason"]["item_id"]) == ("honey", "cart", "tea")
