"""Who may call, what is refused, what is warned of, and what Prometheus sees."""

import json
import shutil
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from afra.schemas.errors import InputError
from afra.serving.service import server as starting
from afra.serving.service.calls import changes
from tests.service.running import running
from tests.service.shop import T, click

TOKEN = "0123456789abcdef"
CUSTOMER_CALLS = [
    ("POST", "/v1/events", {"events": []}),
    ("POST", "/v1/items", {"items": []}),
    ("POST", "/v1/recommend", {"user_id": "ann"}),
    ("DELETE", "/v1/users/eve", None),
    ("GET", "/v1/history?user_id=ann", None),
    ("GET", "/v1/items?text=a", None),
    ("GET", "/v1/shop", None),
]
MODEL_CALLS = [
    ("POST", "/v1/models/afra:classify", {"examples": [{}]}),
    ("GET", "/v1/models/afra/metadata", None),
    ("GET", "/metrics", None),
]


@pytest.fixture(scope="module")
def server(first_output, tmp_path_factory):
    with running(shutil.copytree(first_output, tmp_path_factory.mktemp("calls") / "out")) as server:
        yield server


@pytest.mark.parametrize(
    ("host", "token"),
    [("0.0.0.0", None), ("::", ""), ("192.0.2.1", None), ("shop.example", None), ("0.0.0.0", "short")],
)
def test_another_address_than_loopback_is_refused_before_anything_starts(host, token, monkeypatch, tmp_path):
    monkeypatch.setattr(starting, "Service", None)
    monkeypatch.setattr(starting, "listening", None)
    with pytest.raises(InputError, match="openssl rand"):
        starting.serve(tmp_path, host, 0, print, token=token)


def test_the_token_guards_all_but_the_page_and_the_health_checks(output):
    with running(output, token=TOKEN) as server:
        for call in CUSTOMER_CALLS + MODEL_CALLS:
            given = [{}, {"Authorization": f"Bearer {TOKEN[:-1]}"}, {"Authorization": "Bearer ü"}, server.headers]
            assert [server.call(*call, headers)[0] for headers in given] == [401, 401, 401, 200], call
        for path in ("/", "/page.js", "/page.css", "/healthz", "/readyz"):
            assert server.call("GET", path, headers={})[0] == 200


def test_without_a_token_another_sites_page_reaches_no_customer(server):
    given = [
        {"Origin": "http://shop.example"},
        {"Host": "shop.example"},
        {"Origin": server.address},
        {"Host": "[::1]:1"},
    ]
    for call in CUSTOMER_CALLS:
        assert [server.call(*call, headers)[0] for headers in given] == [403, 403, 200, 200], call
    assert server.call(*MODEL_CALLS[0], {"Host": "shop.example"})[0] == 200  # as through a proxy


REFUSALS = [
    (
        "events",
        {"events": [click("eve", "a"), click(None, "a")]},
        "needs a `user_id` or a `session_id` - at `$.events[1]`",
    ),
    ("events", {"events": [click("eve", "a"), click(7, "a")]}, "got `int` - at `$.events[1].user_id`"),
    ("events", {"events": [click("eve", "")]}, "item_id"),
    ("events", {"events": [click("eve", "x" * 257)]}, "<= 256"),
    ("events", {"events": [click("eve", "a", T * 1_000)]}, "expected Unix seconds"),
    ("events", {"events": [click("eve", "a", "2026-01-01")]}, "timestamp"),
    ("events", {"events": [click("eve", "a", contry="DE")]}, "unknown field `contry`"),
    ("events", {"events": [click("eve", "a", entity="prodct")]}, "did you mean `product`?"),
    ("events", {"events": [click("eve", "a")] * 1_001}, "<= 1000"),
    ("events", b'{"events": [{"user_id": "\\ud800", "item_id": "a"}]}', "JSON Parse error"),
    ("events", [click("eve", "a")], "Expected `object`"),
    ("items", {"items": [{"item_id": "a", "available": "no"}]}, "Expected `bool`"),
    ("recommend", {"userid": "eve"}, "did you mean `user_id`?"),
    ("recommend", {"user_id": ["eve"]}, "user_id"),
    ("recommend", {"user_id": "eve", "now": 1.5}, "`now` takes"),
    ("recommend", {"user_id": "eve", "now": 2**62}, "Unix time in seconds"),
    ("recommend", {"user_id": "eve", "filter": {"brand": "acme"}}, "`filter` takes"),
    ("recommend", {"user_id": "ann", "item_id": ["a", "b"], "action": "click"}, "one value for each"),
    ("recommend", b'{"shown": ' + b"[" * 100_000, "JSON Parse error"),
]


@pytest.mark.parametrize(("call", "body", "words"), REFUSALS, ids=[case[-1] for case in REFUSALS])
def test_a_malformed_call_is_refused_whole(server, call, body, words):
    status, reply = server.call("POST", f"/v1/{call}", json.dumps(body) if isinstance(body, list) else body)
    assert (status, server.history("eve")) == (400, "")
    assert words in reply["error"]


def test_posted_stock_is_limited(output, monkeypatch):
    monkeypatch.setattr(changes, "MAX_STOCK", 2)
    with running(output) as server:
        server.stock(a=False, b=False)
        server.stock(a=True)
        status, reply = server.call("POST", "/v1/items", {"items": [{"item_id": "c", "available": False}]})
    assert (status, "afra refresh" in reply["error"]) == (400, True)


def test_an_unknown_value_or_anchor_is_named(server):
    known = {"filter": ["brand=acme", "item_id!=a", "price<=3"], "similar_to": "news", "similar_to_entity": "article"}
    assert server.ask(**known)["warnings"] == []
    assert server.ask(filter=["brand=acme", "brand!=Zeta", "item_id=d"], similar_to="news")["warnings"] == [
        "`similar_to`: the model knows no product `news`, so it is ignored",
        "`filter`: no item has `Zeta` as its `brand`",
        "`filter`: no item has `d` as its `item_id`",
    ]
    assert server.ask(carousel="typo", boost="brand=", boost_percent=200)["warnings"] == [
        "`filter`: no item has `akme` as its `brand`",
        "`boost`: no item has `` as its `brand`",
    ]


def test_the_configs_first_model_answers_unless_another_is_named(output):
    for name in ("a_baseline", "mine"):
        shutil.copytree(output / "serving/afra", output / "serving" / name)
    (output / "metrics.json").write_text(json.dumps({"models": {"refused": {}, "mine": {}, "afra": {}}}))
    with running(output) as server:
        assert (server.ask()["model"], server.ask(model="a_baseline")["model"]) == ("mine", "a_baseline")
        assert server.call("POST", "/v1/recommend", {"model": "refused"})[0] == 404


def test_prometheus_sees_calls_errors_unknown_ids_and_the_models_age(output):
    with running(output) as server:
        server.post(click("ann", "a"), click("ann", "new"), click("ann", "news"))
        for user in ("ann", "bob", "stranger"):
            server.ask(user_id=user)
        server.call("POST", "/v1/recommend", {"k": 0})
        before = time.time()
        families = text_string_to_metric_families(server.ok("GET", "/metrics"))
        seen = {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
    assert seen["afra_call_seconds_count", "recommend"] == 4
    assert seen["afra_errors_total", "recommend", "400"] == 1
    assert [seen[name, kind] for kind in ("item", "user") for name in ("afra_unknown_ids_total", "afra_ids_total")] == [
        1,
        3,
        1,
        3,
    ]
    assert before <= T + 100 + seen["afra_model_age_seconds", "afra"] <= time.time()
    assert (seen["afra_model_version", "afra"], seen["afra_events_total",]) == (7, 3)
