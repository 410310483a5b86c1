import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner
from upath import UPath

from afra.cli.main import app
from afra.datasets.shop import folder as shop_folder
from afra.datasets.shop import simulate
from afra.datasets.shop.pool import NOTHING, Pool
from afra.schemas.config_file import load_config
from afra.schemas.errors import InputError

TINY = {"events": 3000, "articles": 60, "outfits": 20, "days": 4}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    assert CliRunner().invoke(app, ["simulate", str(folder)]).stdout.strip() == str(folder / "afra.yaml")
    names = ("events", "articles.parquet", "outfits.parquet", "outfit_articles.parquet")
    return [pd.read_parquet(folder / name) for name in names]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_pool_draws_in_proportion_to_weight_within_each_group():
    pool = Pool(np.array([2, 0, 2, 2, 3]), np.array([1.0, 5, 0, 3, 0]))
    uniform = np.append((np.arange(7) + 0.5) / 8, np.nextafter(1, 0))
    assert pool.draw(np.full(8, 2), uniform).tolist() == [0, 0, 3, 3, 3, 3, 3, 3]
    assert pool.draw(np.array([0, 1, 3, 9]), np.zeros(4)).tolist() == [1, NOTHING, NOTHING, NOTHING]


def test_the_default_shop_is_shaped_like_the_papers(shop):
    events, _, outfits, members = shop
    assert len(events) == 200_000
    assert len(members) / len(outfits) == pytest.approx(4.6, abs=0.15)
    last_day = events.timestamp >= events.timestamp.max().floor("D")
    on_outfits = events.entity == "outfit"
    cases = events.user_id[last_day & on_outfits & (events.action == "click")]
    assert len(cases) > 1000
    known, knows_outfits = (cases.drop_duplicates().isin(events.user_id[~last_day & on]) for on in (True, on_outfits))
    assert (~known).mean() == pytest.approx(0.23, abs=0.05)
    assert (known & ~knows_outfits).mean() == pytest.approx(0.31, abs=0.05)


def test_events_name_items_that_exist_and_are_on_sale(shop):
    events, articles, outfits, members = shop
    ids = {"article": articles.item_id, "outfit": outfits.item_id, "creator": outfits.creator}
    assert all(rows.item_id.isin(ids[entity]).all() for entity, rows in events.groupby("entity"))
    assert members.article_id.isin(articles.item_id).all()
    assert not members.duplicated().any()
    seen = events.merge(outfits, on="item_id")
    assert (seen.timestamp >= seen.created_at).all()
    assert seen.in_stock[seen.timestamp >= events.timestamp.max().floor("D")].all()
    assert not seen.in_stock.all()
    assert events.timestamp.is_monotonic_increasing


def test_tastes_last_and_visits_have_an_intent_of_their_own(shop):
    events, _, outfits, _ = shop
    clicks = events[events.action == "click"].merge(outfits, on="item_id").sort_values("timestamp")
    before = clicks.groupby("user_id")[["style", "timestamp"]].shift()
    same, hours = clicks["style"] == before["style"], (clicks.timestamp - before.timestamp).dt.total_seconds() / 3600
    chance = (clicks["style"].value_counts(normalize=True) ** 2).sum()
    assert same[hours < 1].mean() > 1.2 * same[hours > 24].mean() > 2 * chance


def test_orders_have_several_lines_repeats_and_returns(shop):
    events, articles, _, _ = shop
    bought, returned = (events[events.action == action] for action in ("purchase", "return"))
    orders = bought.groupby("order_id")
    assert orders.size().mean() > 1.4
    assert (orders[["user_id", "timestamp"]].nunique() == 1).all(axis=None)
    assert not bought.duplicated(["order_id", "item_id"]).any()
    assert bought.duplicated(["user_id", "item_id"]).mean() > 0.1
    assert (bought.value.to_numpy() == articles.set_index("item_id").price[bought.item_id].to_numpy()).all()
    both = returned.merge(bought, on=["user_id", "order_id", "item_id"])
    assert len(both) == len(returned) == pytest.approx(0.085 * len(bought), rel=0.2)
    assert (both.value_x == -both.value_y).all()
    assert (both.timestamp_x - both.timestamp_y).dt.days.between(1, 8).all()


def test_the_seed_decides_the_tables_on_any_file_system(tmp_path):
    config = simulate("memory://shop", **TINY)
    assert load_config(config).recommend.entity == "outfit"
    simulate(tmp_path / "same", **TINY)
    simulate(tmp_path / "other", **TINY, seed=1)
    assert contents(tmp_path / "same") == contents(UPath("memory://shop"))
    assert contents(tmp_path / "same")["2025-03-03.parquet"] != contents(tmp_path / "other")["2025-03-03.parquet"]


@pytest.mark.parametrize("sizes", [TINY, {"events": 50, "articles": 1, "outfits": 1, "days": 1}])
def test_chunks_add_up_and_a_rerun_leaves_no_old_day(tmp_path, monkeypatch, sizes):
    simulate(tmp_path, **{**TINY, "days": 5})
    monkeypatch.setattr(shop_folder, "CHUNK", 400)
    simulate(tmp_path, **sizes)
    events = pd.read_parquet(tmp_path / "events")
    assert (len(events), events.timestamp.dt.date.nunique()) == (sizes["events"], sizes["days"])


@pytest.mark.parametrize("name", ["afra.yaml", "events/2020-01-01.parquet", "SOURCE.txt"])
def test_a_users_own_files_are_never_replaced(tmp_path, name):
    (tmp_path / "events").mkdir()
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="already holds"):
        simulate(tmp_path, **TINY)
    assert list(contents(tmp_path).values()) == [b"mine"]


def test_a_rerun_keeps_a_file_that_was_added_since(tmp_path):
    simulate(tmp_path, **TINY)
    (tmp_path / "events" / "mine.parquet").write_text("mine")
    simulate(tmp_path, **TINY)
    assert (tmp_path / "events" / "mine.parquet").read_text() == "mine"


@pytest.mark.parametrize("size", [{"events": 2}, {"articles": 0}, {"outfits": 10**9}, {"days": 0}, {"seed": -1}])
def test_impossible_sizes_are_named(tmp_path, size):
    with pytest.raises(InputError, match=f"^{next(iter(size))} is"):
        simulate(tmp_path, **{**TINY, **size})
