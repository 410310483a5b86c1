import csv
import time

import pandas as pd
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner
from upath import UPath

from afra.cli.main import app
from afra.data.sequences.generate import generate
from afra.datasets.shop import simulate
from afra.schemas.config_file import load_config
from afra.schemas.dataset import Dataset
from afra.schemas.errors import AfraError, InputError
from afra.serving.batch import every_user, lists
from afra.serving.batch.from_tables import write_lists_from_tables
from tests.serving.echo_model import export_echo

SHOP_ENTITIES = ("outfit", "article", "creator")
USERS = ["007", "7", "-9223372036854775807", "=1+1", "@x", "+1", "-1+1", "'q", 'a,"b"\nc', "größe"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return export_echo(tmp_path_factory.mktemp("model") / "1", "=top()")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    dataset = Dataset(UPath(folder / "dataset"))
    generate(load_config(simulate(folder, events=6000, articles=50, outfits=20, days=2)), dataset)
    return export_echo(folder / "model", entities=SHOP_ENTITIES), dataset, pd.read_parquet(folder / "events")


@pytest.fixture
def events(tmp_path):
    """One day, and no user with enough events for a test case."""
    rows = [(user, item, second, "DE") for user in USERS for item, second in (("b", 1700000002), ("01", 1700000001))]
    pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp", "country"]).to_parquet(tmp_path / "events.parquet")
    return tmp_path / "events.parquet"


def events_and_rest(echoed):
    """The order of a basket's lines says nothing, so the events of one second are sorted."""
    fields = {name: values.split(",") for name, _, values in (field.partition("=") for field in echoed)}
    events = list(zip(*(fields.pop(name) for name in ("timestamp", "item_id", "entity", "action")), strict=True))
    return [event[0] for event in events], sorted(events), fields


def test_each_user_is_asked_with_their_own_history_and_last_context(shop, monkeypatch):
    model, dataset, events = shop
    monkeypatch.setattr(every_user, "_ROWS_AT_ONCE", 3000)
    destination = UPath("memory://lists/all.parquet")
    lists.write_lists(model, dataset, destination, 10, now=42)
    assert [path.name for path in destination.parent.iterdir()] == ["all.parquet"]
    with destination.open("rb") as file:
        written = pq.read_table(file).to_pandas()
    expected = {}
    for user, rows in events.assign(timestamp=(events.timestamp.astype(int) // 10**9).astype(str)).groupby("user_id"):
        history = [f"{name}={','.join(rows[name])}" for name in ("action", "entity", "item_id", "timestamp")]
        expected[user] = ["echo", *sorted([*history, f"country={rows.country.iloc[-1]}", "now=42"])]
    assert len(expected) > 256
    echoed = written.groupby("user_id").item_id.agg(list).to_dict()
    assert {user: events_and_rest(fields) for user, fields in echoed.items()} == {
        user: events_and_rest(fields) for user, fields in expected.items()
    }
    assert (written.score == 0.5 ** written["rank"]).all()


def test_the_command_returns_ids_exactly_in_parquet_and_shares_its_flags(model, events, tmp_path):
    flags = ["--events", events, "--output", tmp_path / "x.parquet", "--context", "country=FR", "--filter", "a=b"]
    started = int(time.time())
    result = CliRunner().invoke(app, list(map(str, ["recommend", model.parent, *flags, "-k", 5])))
    assert result.exit_code == 0
    written = pd.read_parquet(tmp_path / "x.parquet").groupby("user_id").item_id.agg(tuple)
    assert sorted(written.index) == sorted(USERS)
    ((*items, now),) = set(written)
    assert items == ["=top()", "country=FR", "filter=a=b", "item_id=01,b"]
    assert int(now.removeprefix("now=")) >= started


def test_no_csv_cell_is_a_formula(model, events, tmp_path):
    (tmp_path / "afra.yaml").write_text("events: {path: elsewhere.csv}")
    write_lists_from_tables(model, tmp_path / "x.csv", tmp_path / "afra.yaml", events, {"k": 1})
    with open(tmp_path / "x.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["user_id", "rank", "item_id", "score"]
    users = ["007", "7", "-9223372036854775807", "'=1+1", "'@x", "'+1", "'-1+1", "''q", 'a,"b"\nc', "größe"]
    assert sorted(rows) == sorted([user, "1", "'=top()", "0.5"] for user in users)


def test_a_failure_leaves_yesterdays_file_and_nothing_else(shop, tmp_path):
    broken = export_echo(tmp_path / "model", entities=SHOP_ENTITIES, top_score=float("nan"))
    destination = UPath(tmp_path / "lists" / "x.csv")
    destination.parent.mkdir()
    destination.write_text("yesterday")
    with pytest.raises(AfraError, match="not finite"):
        lists.write_lists(broken, shop[1], destination, 5)
    assert [(path.name, path.read_text()) for path in destination.parent.iterdir()] == [("x.csv", "yesterday")]


@pytest.mark.parametrize(
    ("name", "fields", "words"),
    [
        ("x.xlsx", {}, r"\.parquet or \.csv"),
        ("x.csv", {"item_id": ["a"]}, "`item_id` cannot"),
        ("x.csv", {"contry": "DE"}, "unknown field"),
        ("x.csv", {}, "knows the entities item"),
    ],
)
def test_refusals(model, shop, tmp_path, name, fields, words):
    with pytest.raises(InputError, match=words):
        lists.write_lists(model, shop[1], UPath(tmp_path / name), 5, fields=fields)
    assert not list(tmp_path.iterdir())


def test_the_lists_never_replace_their_input(model, events):
    with pytest.raises(InputError, match="one of the input tables"):
        write_lists_from_tables(model, events, events=events)
