import pytest

from afra.cli.init import init
from afra.data.sequences.ingestion import check_tables
from afra.schemas.config_file import load_config
from afra.schemas.errors import InputError
from tests.data.logs import clicks, write


def drafted(folder, *tables, **options):
    init(*(str(folder / table) for table in tables), output=str(folder / "shop" / "afra.yaml"), **options)
    config = load_config(folder / "shop" / "afra.yaml")
    assert check_tables(config).stops == []
    return config


def test_an_export_and_its_items(tmp_path):
    rows = [(*row, ("view", "cart")[n % 2], ("DE", "FR")[n % 3 > 0]) for n, row in enumerate(clicks(1500, 30))]
    write(tmp_path / "clicks.csv", "Customer ID,SKU,Event Time,Event Type,Country: #1", rows)
    items = [(f"i{n}", f"Coat {n}", "ab"[n % 2], n + 0.5, "2024-01-01", n > 0, f"[0.{n}, 1.5]") for n in range(5)]
    write(tmp_path / "items.csv", "id,title,null,price,created_at,in_stock,image", items)
    config = drafted(tmp_path, "clicks.csv", "items.csv")
    events, item = config.events, config.entities["item"]
    assert (events.user, events.item, events.time, events.action) == ("Customer ID", "SKU", "Event Time", "Event Type")
    assert (events.context, config.split.test_days, config.evaluation.min_cases) == (("Country: #1",), 4, 200)
    assert (item.id, item.name, item.categorical, item.numeric) == ("id", "title", ("null",), ("price",))
    assert (item.created, item.available, item.vector) == ("created_at", "in_stock", "image")
    assert "path: ../clicks.csv" in (tmp_path / "shop" / "afra.yaml").read_text()


def test_one_small_file_that_holds_a_split_date_and_the_features(tmp_path):
    rows = [(2008, 4, 1 + n // 10, n, n % 6, f"A{n % 5}", n % 5 % 2, n % 7) for n in range(60)]
    write(tmp_path / "shop.csv", "year,month,day,order,session ID,page 2 (clothing model),colour,scroll", rows)
    config = drafted(tmp_path, "shop.csv", "shop.csv")
    assert (config.events.time, config.events.order) == (("year", "month", "day"), "order")
    assert config.entities["item"].categorical == ("colour",)
    assert (config.split.leave_last, config.evaluation.min_cases) == (True, 6)


def test_an_entity_column_keeps_equal_ids_apart(tmp_path):
    rows = [(*row, "outfit" if n % 4 else "article") for n, row in enumerate(clicks())]
    write(tmp_path / "e.parquet", "user_id,item_id,timestamp,entity", rows)
    config = drafted(tmp_path, "e.parquet")
    assert (list(config.entities), config.recommend.entity) == (["outfit", "article"], "outfit")


def test_unknown_names_are_asked_for_and_nothing_is_overwritten_unasked(tmp_path):
    write(tmp_path / "e.csv", "kunde,ware,wann", clicks())
    with pytest.raises(InputError, match="--user"):
        drafted(tmp_path, "e.csv")
    named = {"user": "Kunde", "item": "ware", "time": "wann"}
    assert drafted(tmp_path, "e.csv", **named).events.user == "kunde"
    (tmp_path / "shop" / "afra.yaml").write_text("mine")
    with pytest.raises(InputError, match="--force"):
        drafted(tmp_path, "e.csv", **named)
    assert (tmp_path / "shop" / "afra.yaml").read_text() == "mine"
    assert drafted(tmp_path, "e.csv", force=True, **named).events.item == "ware"
