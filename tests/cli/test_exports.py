"""`afra init` on tables shaped like the exports of shop systems and trackers."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from afra.cli.check import check
from afra.cli.init import init
from afra.data.sequences.ingestion import check_tables
from afra.schemas.config_file import load_config
from afra.schemas.errors import InputError
from tests.data.logs import START, write

# 24 lines in 12 orders, of 3 users on 5 items: (user, item, order, time).
LINES = [(n // 8 + 1, f"S{n % 5}", 1000 + n // 2, START + 3600 * (n // 2)) for n in range(24)]


def iso(time):
    return str(pa.scalar(time, pa.timestamp("s")))


def drafted(folder, *tables, **options):
    init(*(str(folder / table) for table in tables), output=str(folder / "afra.yaml"), force=True, **options)
    config = load_config(folder / "afra.yaml")
    return config, check_tables(config)


def counts(summary):
    return summary.events, summary.users, summary.items["item"], summary.skipped, summary.stops


def shopify(n, user, item, order, time):
    first = n % 2 == 0  # an order's later lines leave out what belongs to the order
    of_order = {"Email": f"c{user}@example.com", "Financial Status": "paid", "Created at": f"{iso(time)} +0000"}
    line = {"Lineitem quantity": 1, "Lineitem name": f"Mug {item}", "Lineitem price": f"{n}.50", "Lineitem sku": item}
    return {"Name": f"#{order}"} | {key: value if first else "" for key, value in of_order.items()} | line


def woocommerce(n, user, item, order, time):
    ids = {"order_item_id": n, "order_id": order, "product_id": item, "variation_id": 0, "customer_id": user}
    return ids | {"date_created": iso(time), "product_qty": 1, "product_net_revenue": 9.5}


def snowplow(n, user, item, order, time):
    times = {"etl_tstamp": iso(time + 99), "collector_tstamp": iso(time), "event": "transaction_item"}
    who = {"user_id": "ann" if n < 2 else "", "user_ipaddress": f"10.0.0.{n}", "domain_userid": f"d{user}"}
    return times | who | {"ti_orderid": order, "ti_sku": item, "ti_price": "9.50", "ti_quantity": 1}


def personalize(n, user, item, order, time):
    return {"USER_ID": user, "ITEM_ID": item, "TIMESTAMP": time, "EVENT_TYPE": "ab"[n % 2], "EVENT_VALUE": n}


def online_retail(n, user, item, order, time):
    day = {"InvoiceDate": f"3/18/2024 {(time - START) // 3600}:00", "CustomerID": user if user < 3 else 0}
    return {"InvoiceNo": order, "StockCode": item, "Quantity": 1, "UnitPrice": "2.55"} | day


@pytest.mark.parametrize(
    ("export", "roles"),
    [
        (shopify, ("Email", "Lineitem sku", "Created at", "Name", "Lineitem price")),
        (woocommerce, ("customer_id", "product_id", "date_created", "order_id", "product_net_revenue")),
        (snowplow, ("domain_userid", "ti_sku", "collector_tstamp", "ti_orderid", "ti_price")),
        (personalize, ("USER_ID", "ITEM_ID", "TIMESTAMP", None, "EVENT_VALUE")),
        (online_retail, ("CustomerID", "StockCode", "InvoiceDate", "InvoiceNo", "UnitPrice")),
    ],
)
def test_flat_exports(tmp_path, export, roles):
    rows = [export(n, *line) for n, line in enumerate(LINES)]
    write(tmp_path / "e.csv", ",".join(rows[0]), [row.values() for row in rows])
    config, summary = drafted(tmp_path, "e.csv")
    events = config.events
    assert (events.user, events.item, events.time, events.basket, events.value) == roles
    assert counts(summary) == (24, 3, 5, {}, [])
    assert (summary.first_time, summary.baskets.count) == (START, 12)


def ga4(user, items, order, time):
    return {
        "event_date": "20240318",
        "event_timestamp": time * 10**6,
        "event_name": "purchase" if items else "page_view",
        "event_params": [{"key": "ga_session_id", "value": {"int_value": order}}],
        "user_id": None if time > START else "ann",
        "user_pseudo_id": f"{user}.17",
        "device": {"category": "mobile" if user > 1 else "desktop"},
        "ecommerce": {"transaction_id": str(order)},
        "items": [{"item_id": item, "item_list_index": "0", "price": 9.5, "quantity": 1} for item in items],
    }


def segment(user, items, order, time):
    products = [{"product_id": item, "price": 9.5} for item in items]
    if order % 2 and items:  # a view names its one product beside the list
        return [segment(user, [], order, time)[0] | {"properties": one, "event": "Product Viewed"} for one in products]
    ordered = {"event": "Order Completed", "properties": {"order_id": str(order), "products": products}}
    return [{"userId": f"u{user}", "anonymousId": f"a{user}", "type": "track", "timestamp": iso(time) + "Z"} | ordered]


def orders():
    """With one event on no item after each."""
    for (user, first, order, time), (_, second, _, _) in zip(LINES[::2], LINES[1::2], strict=True):
        yield from ((user, [first, second], order, time), (user, [], order, time + 1))


@pytest.mark.parametrize("name", ["ga4.parquet", "segment.jsonl"])
def test_nested_exports_get_a_query(tmp_path, name):
    if name == "ga4.parquet":
        pq.write_table(pa.Table.from_pylist([ga4(*order) for order in orders()]), tmp_path / name)
    else:
        (tmp_path / name).write_text("\n".join(json.dumps(event) for order in orders() for event in segment(*order)))
    config, summary = drafted(tmp_path, name)
    assert counts(summary) == (24, 3, 5, {}, [])
    assert (summary.first_time, summary.baskets.count) == (START, 12)
    assert config.events.context == (("device_category",) if name == "ga4.parquet" else ())


def test_order_lines_are_joined_to_their_orders(tmp_path):
    write(tmp_path / "lines.csv", "order_id,product_id", [(order, item) for _, item, order, _ in LINES])
    write(tmp_path / "orders.csv", "order_id,user_id,order_number", [(n, user, n % 4) for user, _, n, _ in LINES[::2]])
    config, summary = drafted(tmp_path, "lines.csv", "orders.csv")
    assert (config.events.order, config.events.basket) == ("order_number", "order_id")
    assert counts(summary) == (24, 3, 5, {}, [])


@pytest.fixture
def events(tmp_path):
    write(tmp_path / "e.csv", "user_id,item_id,timestamp", [(user, item, time) for user, item, _, time in LINES])


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        (
            "id,title,description,link,availability,price,gtin",
            lambda n: (f"S{n}", f"Mug {n}", "Blue", f"https://example.com/{n}", "preorder", f"{n}.99 USD", 4000 + n),
            ("id", ("title", "description"), "availability", ("price",), ()),
        ),
        (
            "ID,SKU,Name,Published,In stock?,Stock,Regular price",
            lambda n: (n, f"S{n}", f"Mug {n}", 1, int(n > 0), n or "", n),
            ("SKU", ("Name",), "In stock?", ("Regular price",), ()),
        ),
    ],
    ids=["Merchant Center", "WooCommerce"],
)
def test_product_feeds(tmp_path, events, header, row, expected):
    write(tmp_path / "items.csv", header, map(row, range(5)))
    item = drafted(tmp_path, "e.csv", "items.csv")[0].entities["item"]
    assert (item.id, item.text, item.available, item.numeric, item.categorical) == expected
    assert item.created is None


def test_a_row_per_property_is_pivoted_to_its_latest_value(tmp_path, events):
    rows = [(time, f"S{n}", "available", int(n < time)) for n in range(5) for time in (3, 1)]
    write(tmp_path / "items.csv", "timestamp,itemid,property,value", rows)
    config, summary = drafted(tmp_path, "e.csv", "items.csv")
    assert (config.entities["item"].available, summary.problems, summary.stops) == ("available", [], [])


@pytest.mark.parametrize(
    ("column", "good", "bad"), [("event_type", "buy", "refund"), ("label", 1, 0), ("rating", 4.0, 2.0), ("qty", 2, -1)]
)
def test_negative_events_are_found(tmp_path, column, good, bad):
    rows = [(user, item, time, good if n % 4 else bad) for n, (user, item, _, time) in enumerate(LINES)]
    write(tmp_path / "e.csv", f"user_id,item_id,timestamp,{column}", rows)
    assert drafted(tmp_path, "e.csv")[1].negative_events == 6


def test_a_data_row_is_no_header(tmp_path):
    (tmp_path / "e.dat").write_text("".join(f"{user}::{item}::{time}\n" for user, item, _, time in LINES))
    with pytest.raises(InputError, match="no header.*--columns"):
        drafted(tmp_path, "e.dat")
    (tmp_path / "films.tsv").write_text(
        "film\tkind\n" + "".join(f"S{n}\t{('Action', 'Drama')[n % 2]}\n" for n in range(5))
    )
    config, summary = drafted(tmp_path, "e.dat", "films.tsv", columns="user,item,time")
    assert (counts(summary), config.entities["item"].categorical) == ((24, 3, 5, {}, []), ("kind",))


def test_a_doubtful_guess_is_said_to_be_one_until_it_is_confirmed(tmp_path, capsys):
    rows = [(user, f"{n}.50", "[1, 2]", item, time) for n, (user, item, _, time) in enumerate(LINES)]
    write(tmp_path / "e.csv", "user_id,item_paid,item_list,item_ref,timestamp", rows)
    assert drafted(tmp_path, "e.csv")[0].events.item == "item_ref"
    check(str(file := tmp_path / "afra.yaml"))
    assert "Ready" not in capsys.readouterr().out
    file.write_text(file.read_text().replace("UNSURE:", ""))
    check(str(file))
    assert "Ready" in capsys.readouterr().out
