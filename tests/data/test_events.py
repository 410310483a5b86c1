"""Which events count: duplicates, baskets, returns, placeholder users and the test period."""

import numpy as np
import pytest

from afra.schemas.sequences import DAY, HOUR, Part
from tests.data.logs import START, built, checked, clicks, configure, histories, records, sequences, write

NOON = START + 12 * HOUR


def ingest(folder, header, rows, events="", text=""):
    folder.mkdir(exist_ok=True)
    write(folder / "events.csv", f"user_id,item_id,timestamp{header and ','}{header}", rows)
    return built(configure(folder, text, f"path: events.csv, {events}"), folder)


def baskets(dataset):
    """Of a log with one user: the items of each basket, sorted."""
    block, ids = sequences(dataset), np.array(dataset.catalogue.target.ids.to_pylist())
    return ["".join(sorted(ids[block.item[block.basket_start == start]])) for start in np.unique(block.basket_start)]


def test_an_export_with_every_row_twice_is_the_same_log(tmp_path):
    once, _ = ingest(tmp_path / "once", "", clicks())
    twice, _ = ingest(tmp_path / "twice", "", clicks() * 2)
    assert records(twice) == records(once)
    summary = checked(tmp_path, clicks() * 2, "evaluation: {min_cases: 11}")
    assert (summary.skipped, summary.test_days, summary.cases, summary.stops) == ({"duplicate": 60}, 2, 20, [])


def test_rows_that_differ_in_any_role_are_no_duplicates(tmp_path):
    first = ("u", "a", NOON, "view", 1, "b1", "DE", 2)
    others = [(*first[:n], other, *first[n + 1 :]) for n, other in enumerate(("v", "b", NOON + 0.5, "buy", 2, "b2"))]
    roles = "action: action, order: step, basket: basket, context: [country], value: value"
    again = (*first[:6], "FR", 5)
    dataset, summary = ingest(tmp_path, "action,step,basket,country,value", [first, *others, again], roles)
    assert (summary.events, summary.skipped) == (7, {"duplicate": 1})
    assert dataset.catalogue.context["country"].values == ("DE",)
    assert sorted(sequences(dataset).value) == [2] * 6 + [5]


@pytest.mark.parametrize(
    ("first_time", "events", "expected"),
    [
        (NOON, "", ["abc", "d"]),
        (NOON, "order: step", ["c", "b", "a", "d"]),
        (START, "", ["a", "b", "c", "d"]),
        (START, "basket: basket", ["b", "acd"]),
    ],
)
def test_what_makes_a_basket(tmp_path, first_time, events, expected):
    rows = [("a", 0, 3, "10"), ("b", 0, 2, "9"), ("c", 0, 1, "10"), ("d", DAY, 1, "10")]
    rows = [("u", item, first_time + later, step, basket) for item, later, step, basket in rows]
    dataset, _ = ingest(tmp_path, "step,basket", rows, events)
    assert baskets(dataset) == expected
    assert dataset.catalogue.baskets == (len(expected) < 4)


@pytest.mark.parametrize("events", ["", "basket: basket"])
def test_the_order_inside_a_basket_follows_neither_rows_nor_ids(tmp_path, events):
    random = np.random.default_rng(0)
    rows = [
        (f"u{order % 20}", f"i{item:02}", NOON + order, order)
        for order in range(200)
        for item in sorted(random.choice(50, 6, replace=False))
    ]
    by_id, summary = ingest(tmp_path / "sorted", "basket", rows, events)
    shuffled, _ = ingest(tmp_path / "shuffled", "basket", [rows[n] for n in random.permutation(len(rows))], events)
    assert records(by_id) == records(shuffled)
    assert (np.diff(sequences(by_id).item.reshape(200, 6)) > 0).mean() == pytest.approx(0.5, abs=0.05)
    assert (summary.baskets.count, summary.baskets.mean_size) == (200, 6)
    assert summary.repeat_share == pytest.approx(1 - len({row[:2] for row in rows}) / len(rows))


@pytest.mark.parametrize(("events", "parts"), [("basket: basket", [0, 0, 1, 1, 2, 2, 2]), ("", [0, 0, 0, 0, 1, 1, 2])])
def test_leave_last_never_trains_on_a_part_of_a_held_out_basket(tmp_path, events, parts):
    rows = [("u", item, NOON + order, order) for order, items in enumerate(["ab", "cd", "efg"]) for item in items]
    dataset, _ = ingest(tmp_path, "basket", rows, events, "split: {leave_last: true}")
    assert sequences(dataset).part.tolist() == parts


@pytest.mark.parametrize("role", ["value", "quantity"])
def test_a_negative_line_is_a_return_at_its_own_time(tmp_path, role):
    rows = [("u", "a", NOON, 1, 9), ("u", "a", NOON, 1, -9), ("u", "b", NOON + 1, 1, 4), ("u", "b", NOON + DAY, 1, -4)]
    dataset, summary = ingest(tmp_path, "basket,amount", rows, f"basket: basket, {role}: amount")
    assert {(event.item, event.time, event.action, event.target) for event in histories(dataset)["u"]} == {
        ("a", NOON, None, True),
        ("a", NOON, "return", False),
        ("b", NOON, None, True),
        ("b", NOON + DAY, "return", False),
    }
    assert (dataset.catalogue.negative_actions, summary.negative_events) == (("return",), 2)


@pytest.mark.parametrize(
    ("recommend", "negative"),
    [
        ("", ("Order Refunded", "dislike")),
        ("negative_actions: [skip]", ("skip",)),
        ("negative_actions: []", ()),
        ("actions: [buy, dislike, skip]", ("Order Refunded",)),
    ],
)
def test_which_actions_are_negative(tmp_path, recommend, negative):
    rows = [("u", "a", NOON + n, action) for n, action in enumerate(["buy", "Order Refunded", "dislike", "skip"])]
    dataset, _ = ingest(tmp_path, "action", rows, "action: action", f"recommend: {{{recommend}}}")
    assert dataset.catalogue.negative_actions == negative
    assert tuple(event.action for event in histories(dataset)["u"] if not event.target) == negative


@pytest.mark.parametrize("nobody", ["NA", "NULL", "\\N", "Guest", "0", "-1"])
def test_a_placeholder_user_is_a_session_or_nobody(tmp_path, nobody):
    rows = [(*row, "") for row in clicks()] + [(nobody, "i1", START + n, f"s{n % 20}") for n in range(40)]
    summary = checked(tmp_path, rows, header="user_id,item_id,timestamp,visit")
    assert (summary.users, summary.skipped, summary.stops) == (6, {"placeholder_user": 40}, [])
    summary = checked(tmp_path, rows, events="session: visit", header="user_id,item_id,timestamp,visit")
    assert (summary.users, summary.skipped) == (26, {})


def test_an_ordinary_customer_0_stays_a_customer(tmp_path):
    rows = [(user[1:], item, time) for user, item, time in clicks(300)] + [("0", "i1", START + n) for n in range(1, 50)]
    assert len(histories(ingest(tmp_path, "", rows)[0])["0"]) == 99


def test_a_session_joins_the_one_user_who_logs_in_during_it(tmp_path):
    owners = [("", "1"), ("ann", "1"), ("", "ann"), ("", "shared"), ("bob", "shared"), ("cy", "shared"), ("", "NULL")]
    rows = [(user, f"i{n}", NOON + n, session) for n, (user, session) in enumerate(owners)]
    dataset, summary = ingest(tmp_path, "visit", rows, "session: visit")
    assert {user: [event.item for event in events] for user, events in histories(dataset).items()} == {
        "ann": ["i0", "i1"],
        "session:ann": ["i2"],
        "session:shared": ["i3"],
        "bob": ["i4"],
        "cy": ["i5"],
    }
    assert summary.skipped == {"missing_user": 1}


def hourly(hours):
    return [(f"u{n % 50}", f"i{n % 7}", START + n * HOUR // 10) for n in range(hours * 10 + 1)]


def test_a_run_at_three_in_the_morning_tests_on_24_hours(tmp_path):
    summary = checked(tmp_path, hourly(5 * 24 + 3))
    assert (summary.cases, summary.test_from) == (240, START + 4 * DAY + 3 * HOUR + 360)


@pytest.mark.parametrize("ahead", [[6 * 24], [30], [30, 40, 50, 60, 70]])
def test_wrong_clocks_do_not_become_the_test_period(tmp_path, ahead):
    summary = checked(tmp_path, hourly(120) + [("u1", "i1", START + (120 + hours) * HOUR) for hours in ahead])
    assert (summary.cases, summary.skipped) == (240, {"stray_time": len(ahead)})


def test_last_day_may_be_a_day_on_which_the_shop_was_closed(tmp_path):
    rows = [row for row in hourly(120) if (row[2] - START) // DAY != 3]
    summary = checked(tmp_path, rows, "split: {last_day: 2024-03-21}")
    assert (summary.cases, max(summary.days), summary.stops) == (240, "2024-03-20", [])


def test_a_table_that_is_the_log_tells_the_evaluated_model_of_no_test_item(tmp_path):
    rows = [("u", "b", NOON, "x"), ("u", "c", NOON + 1, "x"), ("u", "a", NOON + 2 * DAY, "y")]
    dataset, _ = ingest(tmp_path, "brand", rows, text="entities: {item: {path: events.csv, categorical: [brand]}}")
    assert dataset.catalogue.trained().target.ids.to_pylist() == ["b", "c"]
    assert dataset.catalogue.target.table["categorical:brand"].to_pylist() == [["x"], ["x"], ["y"]]
    assert sequences(dataset).part.tolist() == [Part.TRAIN, Part.TRAIN, Part.TEST]
