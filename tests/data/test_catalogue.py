"""What may be recommended, the kinds of column, and a refresh."""

import numpy as np
import pytest

from afra.data.sequences.catalogue import refresh_catalogue
from afra.schemas.errors import InputError
from tests.data.logs import START, built, clicks, configure, write

STOCK = "entities: {item: {path: items.csv, available: stock}}"


def catalogue_of(folder, text=""):
    write(folder / "events.csv", "user_id,item_id,timestamp", [*clicks(), ("u1", "undefined", START)])
    return built(configure(folder, text), folder)[0].catalogue


def on_offer(catalogue):
    return np.array(catalogue.target.ids.to_pylist())[catalogue.target.available].tolist()


def stock(folder, **cells):
    write(folder / "items.csv", "item_id,stock", list(cells.items()))


def test_a_junk_id_is_never_on_offer(tmp_path):
    assert on_offer(catalogue_of(tmp_path)) == ["i0", "i1", "i2", "i3", "i4"]


def test_an_id_that_the_table_lacks_is_never_on_offer(tmp_path):
    stock(tmp_path, i1="yes", i2="no", i3="", new="4")
    assert on_offer(catalogue_of(tmp_path, STOCK)) == ["i1", "i3", "new"]


def test_a_blank_stock_column_is_refused(tmp_path):
    stock(tmp_path, i1="", i2="NULL")
    with pytest.raises(InputError, match="`stock`: every cell is empty"):
        catalogue_of(tmp_path, STOCK)


def test_text_and_columns_for_rules(tmp_path):
    write(tmp_path / "items.csv", "item_id,about,stores,margin", [("i0", "é" * 20_000, "a|b", 0.1), ("i1", "", "", "")])
    text = "entities: {item: {path: items.csv, text: [about], labels: [stores], numbers: [margin]}}"
    items = catalogue_of(tmp_path, text).target
    assert items.text("about").to_pylist()[:2] == ["é" * 4000, ""]
    assert (items.categorical("stores")[0], items.numeric("margin")[0]) == (["a", "b"], 0.1)
    assert items.columns("categorical") == items.columns("numeric") == []


def test_a_refresh_needs_no_events_and_keeps_every_row(tmp_path):
    stock(tmp_path, i0="yes", i1="yes", i2="no", i3="no")
    before, config = catalogue_of(tmp_path, STOCK), configure(tmp_path, STOCK)
    (tmp_path / "events.csv").unlink()
    assert refresh_catalogue(config, before) == before
    stock(tmp_path, a="yes", i1="yes", i2="", i3="yes")
    after = refresh_catalogue(config, before)
    assert after.target.ids.to_pylist() == [*before.target.ids.to_pylist(), "a"]
    assert on_offer(after) == ["i1", "i3", "a"]
    with pytest.raises(InputError, match="afra run"):
        refresh_catalogue(configure(tmp_path, STOCK.replace("item:", "film:")), before)
