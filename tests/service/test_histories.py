"""What the model is asked for a user id, as the echo model repeats it, with either store."""

import shutil
import time

import pytest

from afra.schemas.request import MAX_HISTORY
from afra.schemas.sequences import DAY
from afra.serving.service.calls import changes
from tests.service import shop
from tests.service.running import running
from tests.service.shop import LOG, T, click


def test_it_starts_from_the_log_and_an_event_counts_from_the_next_request(server):
    assert server.history("ann") == "a,b"
    assert server.history("stranger") == ""
    server.post(click("ann", "new", T + 99, action="buy"), click("ann", "news", T + 5), click("007", "c", T))
    assert server.echoed(user_id="ann", now=T + 99, country="DE") == {
        "item_id": "a,news,b,new",
        "entity": "product,article,product,product",
        "action": "click,click,click,buy",
        "timestamp": f"{T},{T + 5},{T + 10},{T + 99}",
        "now": f"{T + 99}",
        "country": "DE",
    }
    assert (server.history("007"), server.history("7")) == ("c", "")
    assert server.history("bob", now=T + 19) == ""  # the log's future is not known to a replay
    assert server.history("bob", item_id=["a", "news"]) == "c,a,news"
    assert server.history("bob", item_id=["c", "a"], timestamp=[T + 20, T], action=["click", "buy"]) == "a,c"


def test_an_event_counts_once_when_retried_in_the_log_or_in_the_next_runs_log(server, output, store):
    events = [click("ann", "b", T + 10), click("ann", "c", T + 50), click("ann", "c", T + 60)]
    server.post(*events)
    server.post(*events, *events)
    assert server.history("ann") == "a,b,c,c"
    shop.write_log(output, LOG | {"ann": [*LOG["ann"], (T + 40, "gone"), (T + 48, "c")]})
    server.do_chores()
    assert server.history("ann") == "a,b,gone,c,c"
    with running(output, store) as restarted:
        assert restarted.history("ann") == "a,b,gone,c,c"


@pytest.mark.parametrize("timed", [True, False])
def test_a_log_of_dates_or_of_no_times_is_matched_as_closely_as_it_can_be(output, timed):
    day = T - T % DAY if timed else 0
    shop.write_log(output, {"ann": [(day, "a"), (day, "b")]}, timed)
    with running(output) as server:
        server.post(click("ann", "b", T), click("ann", "c", T), click("ann", "a", int(time.time()) + 100))
        assert server.history("ann") == "a,b,c,a"


def test_a_retry_without_a_time_counts_once_but_a_return_to_an_item_counts(server, monkeypatch):
    for seconds, items in [(0, "ab"), (5, "ab"), (6, "c"), (7, "a"), (8, "a"), (100, "a")]:
        monkeypatch.setattr(changes, "time", type("Clock", (), {"time": lambda seconds=seconds: T + seconds}))
        server.post(*(click("eve", item) for item in items))
    asked = server.echoed(user_id="eve")
    assert (asked["item_id"], asked["timestamp"]) == ("a,b,c,a,a", ",".join(str(T + s) for s in (0, 0, 6, 7, 100)))


def test_a_basket_shares_its_first_time_and_a_negative_value_is_a_return(server):
    server.post(
        click("eve", "a", T + 2, basket="o1"), click("eve", "b", T + 1, basket="o1"), click("max", "a", T, basket="o1")
    )
    server.post(click("eve", "c", T + 3, basket="o1"), click("eve", "a", T + 9, basket="o1", value=-5))
    asked = server.echoed(user_id="eve")
    assert asked["timestamp"] == f"{T + 1},{T + 1},{T + 1},{T + 9}"
    assert asked["action"] == "click,click,click,return"


def test_a_session_joins_the_history_on_login(server):
    server.post(click(None, "c", T + 40, session_id="old"), click("guest", "b", T + 41, session_id="old"))
    assert (server.history(session_id="old"), server.history("bob"), server.history("guest")) == ("a,c,b", "c", "")
    assert server.history("bob", session_id="old") == "c,a,c,b"
    server.post(click("bob", "gone", T + 50, session_id="old"), click(None, "c", T + 40, session_id="old"))
    assert server.history("bob") == server.history(session_id="old") == "c,a,c,b,gone"
    server.post(click("ann", "new", T + 60, session_id="old"))
    assert server.history(session_id="old") == "a,c,b"
    assert "gone" not in server.history("ann")


def test_placeholders_belong_to_nobody_and_zero_is_a_customer(server):
    reply = server.post(click("NULL", "a", T), click("ann", "undefined", T), click("0", "b", T))
    assert (reply, server.history("ann"), server.history("0")) == ({"accepted": 1, "skipped": 2}, "a,b", "b")


def test_a_history_keeps_its_latest_events(server):
    for start in range(0, MAX_HISTORY + 1_000, 1_000):
        server.post(*(click("ann", f"i{n}", T + 100 + n) for n in range(start, start + 1_000)))
    assert server.history("ann").split(",") == [f"i{n}" for n in range(1_000, MAX_HISTORY + 1_000)]


def test_a_deleted_user_stays_forgotten_through_a_new_log_and_a_restart(server, output, store):
    server.post(click("ann", "c", T + 50, session_id="old"), click("a/b ü", "c", T))
    server.ask(user_id="ann", now=T, record=True)
    server.do_chores()
    for user in ("ann", "a%2Fb%20%C3%BC", "never-seen"):
        server.ok("DELETE", f"/v1/users/{user}")
    assert server.echoed(user_id="ann", now=T + DAY) == {"now": f"{T + DAY}"}
    assert (server.history(session_id="old"), server.history("a/b ü"), server.history("bob")) == ("", "", "c")
    assert server.ok("GET", "/v1/shop")["customers"] == ["bob"]
    server.post(click("ann", "b", T + 10))
    shop.write_log(output, LOG | {"eve": [(T, "a")]})
    with running(output, store) as restarted:
        assert (restarted.history("ann"), restarted.history("eve")) == ("b", "a")


def test_lists_of_earlier_visits_count_as_shown_once_a_day_until_the_item_is_clicked(server):
    def shown(now, **request):
        return server.echoed(user_id="eve", now=now, **request).get("shown")

    for now, record in [(T, True), (T + 3_600, True), (T + DAY, True), (T + 2 * DAY, None), (T + 3 * DAY, False)]:
        server.ask(user_id="eve", now=now, record=record, k=1)
    server.do_chores()
    assert [shown(T + 1_799), shown(T + 7_200), shown(T + 4 * DAY), shown(T + 9 * DAY)] == [
        None,
        "echo",
        "echo,echo",
        None,
    ]
    assert (shown(T + 4 * DAY, shown=["mine"]), shown(T + 4 * DAY, shown=[])) == ("mine", None)
    server.post(click("eve", "echo", T + 3_601))
    assert shown(T + 4 * DAY) == "echo"
    server.ask(user_id="max", k=1)  # by the clock, so it is recorded
    server.do_chores()
    assert "shown" not in server.echoed(user_id="max", record=False)
    assert server.echoed(user_id="max", now=int(time.time()) + DAY)["shown"] == "echo"


def test_posted_stock_holds_on_every_replica_until_a_version_agrees_with_it(server, output, store):
    def stock(replica):
        asked = replica.echoed(unavailable="mine")
        return set(asked.get("available", "").split(",")), set(asked["unavailable"].split(","))

    def push(version, sold_out):
        shop.set_stock(shutil.copytree(output / "serving/afra/7", output / f"serving/afra/{version}"), sold_out)
        server.do_chores()

    with running(output, store) as other:
        assert server.stock(a=False, b=False, c=True, gone=True, new=True) == {"accepted": 5, "unknown": ["new"]}
        assert stock(server) == stock(other) == ({"gone", "new"}, {"mine", "a", "b"})
    push(8, ["a", "gone"])  # from a table that has caught up with `a`
    push(9, ["gone"])  # and then restocks it
    with running(output, store) as restarted:
        assert stock(server) == stock(restarted) == ({"gone", "new"}, {"mine", "b"})
