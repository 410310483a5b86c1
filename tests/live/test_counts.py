"""The live counts, against hand-worked cases and against themselves in another order."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from afra.models.live.counts import LiveCounts
from afra.models.live.own_items import action_hash
from afra.models.live.signals import LONGEST
from afra.models.live.timeline import ITEMS_PER_DAY
from afra.schemas.live import COLUMNS, NEVER, UNIT
from afra.schemas.sequences import DAY
from tests.builders import START, catalogue, items, sequences

IDS = list("abcdefgh")
SHOP = catalogue(
    items("article", IDS),
    items("outfit", IDS),
    actions=["view", "return"],
    context={"country": ["DE", "FR"]},
    negative_actions=("return",),
    baskets=True,
)


def event(user, item, second, **more):
    return {"user_id": user, "item_id": item, "timestamp": START + second, **more}


def counts_of(events, **keywords):
    counts = LiveCounts(SHOP, **keywords)
    counts.add(events)
    return counts


def column(counts, name, second, own_second=False, **request):
    values = counts.values({"now": START + second, **request}, own_second)
    return dict(zip(values.ids, values.rows[:, COLUMNS.index(name)].tolist(), strict=True))


def test_a_hand_worked_request():
    counts = counts_of(
        [
            event("ann", "a", 0, country="DE"),
            event("ann", "b", 10, country="DE"),
            event("bob", "a", 20, country="FR"),
            event("bob", "b", 30, country="FR"),
            event("bob", "c", 40, country="FR"),
            event("cem", "a", 50),
            event("cem", "c", 2_000),  # in another visit, so it does not follow a
            event("dan", "d", 2_010, country="DE"),
            event("dan", "e", 2_020, entity="outfit"),
            event("dan", "f", 2_030, action="return"),
        ]
    )
    history = {"item_id": ["new", "a"], "timestamp": [START, START + 2_090], "action": ["view", "view"]}

    def of(name):
        found = column(counts, name, 2_100, country="DE", **history)
        assert sorted(found) == ["a", "b", "c", "d", "new"]
        return [found[item] for item in sorted(found)]

    assert of("last_16") == [3, 2, 2, 1, 0]
    assert of("follows_last_count") == [0, 2 * UNIT, 0, 0, 0]
    assert of("follows_last_expected") == [2 * UNIT * events // 8 for events in (3, 2, 2, 1, 0)]
    assert of("neighbours_count") == [0, 2 * UNIT, 2 * UNIT, 0, 0]
    assert of("same_stage_count") == [0, 2 * UNIT, UNIT, 0, 0]
    assert of("same_context_0_count") == [UNIT, UNIT, 0, UNIT, 0]
    assert of("seconds_since_first") == [2_100, 2_090, 2_060, 90, NEVER]
    assert of("seconds_since_latest") == [2_050, 2_070, 100, 90, NEVER]
    assert of("own_seconds") == [10, NEVER, NEVER, NEVER, 2_100]
    assert of("own_items_since") == [0, NEVER, NEVER, NEVER, 1]
    assert of("own_action") == [action_hash("view"), 0, 0, 0, action_hash("view")]


def test_a_request_does_not_see_its_own_second_unless_a_service_asks():
    counts = counts_of([event("ann", "a", 0), event("bob", "b", 5), event("cem", "c", 6)])
    assert counts.fields({"now": START}) == {}
    assert column(counts, "last_16", 5) == {"a": 1}
    assert column(counts, "last_16", 5, own_second=True) == {"a": 1, "b": 1}


@pytest.mark.parametrize("flooded", [lambda n: "spam", lambda n: f"spam{n}"], ids=["one item", "many items"])
def test_one_users_flood_neither_owns_nor_wipes_the_list(flooded):
    counts = counts_of([event(f"u{n}", IDS[n % 4], n) for n in range(200)], capacity=1_000)
    for call in range(20):
        counts.add([event("bot", flooded(n), 200 + n) for n in range(1_000 * call, 1_000 * (call + 1))])
    found = column(counts, "last_256", 30_000)
    assert [found.pop(item) for item in IDS[:4]] == [50] * 4
    assert set(found.values()) == {1}
    assert len(found) <= ITEMS_PER_DAY


def test_an_event_dated_far_ahead_changes_nothing():
    events, request = [event(f"u{n}", IDS[n % 5], n) for n in range(50)], {"now": START + 60}
    counts = counts_of([*events[:20], event("u30", "h", 90_000 * DAY), event("u31", "h", 900 * DAY)])
    counts.add(events[20:])
    assert counts.fields(request) == counts_of(events).fields(request)


def test_a_forgotten_user_leaves_no_trace():
    others, request = [event("ann", "a", 0), event("ann", "b", 2)], {"now": START + 9, "item_id": ["a"]}
    counts = counts_of([*others, event("bob", "a", 1), event("bob", "c", 3)])
    counts.forget("bob")
    counts.forget("nobody")
    assert counts.fields(request) == counts_of(others).fields(request)


def test_the_order_within_a_basket_does_not_matter():
    counts = counts_of([event(f"u{n // 3}", IDS[n * n % 7], n) for n in range(60)])
    basket = [*IDS, *(f"x{n}" for n in range(300))]
    request = {"now": START + 99, "timestamp": [START + 80] * len(basket)}
    assert counts.fields(request | {"item_id": basket}) == counts.fields(request | {"item_id": basket[::-1]})


ROWS = st.tuples(st.integers(0, 11), st.sampled_from([0, 1, 2, 1_900, DAY - 1, DAY, DAY + 1]), st.integers(0, 7))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(ROWS, min_size=30, max_size=120), st.randoms(use_true_random=False))
def test_only_the_set_of_events_matters(rows, random):
    """Not their order, batches or retries, nor the users' ids, nor whether they came from the log."""
    user, second, item = np.array(sorted(rows)).T
    log = sequences(np.unique(user, return_counts=True)[1], item, time=START + second, context=user % 2)
    posted = [event(f"other{u}", IDS[i], s, country=("DE", "FR")[u % 2]) for u, s, i in rows * 2]
    random.shuffle(posted)
    from_log, from_posts = LiveCounts.from_log(SHOP, [log]), LiveCounts(SHOP)
    while posted:
        size = random.randint(1, 9)
        from_posts.add(posted[:size])
        del posted[:size]
    for now in (2, 2_000, DAY + 2):
        request = {"now": START + now, "item_id": ["b", "a"], "timestamp": [START] * 2, "country": "FR"}
        assert from_posts.fields(request) == from_log.fields(request)


def test_a_bounded_timeline_that_ran_long_agrees_with_one_started_from_the_log():
    rng, count, capacity = np.random.default_rng(0), 90_000, LONGEST + 1_000
    user, ids = np.arange(count) * 9 // 10, [f"i{n}" for n in range(count)]
    item = np.where(rng.random(count) < 0.1, rng.integers(0, 5, count), np.arange(count))
    shop = catalogue(items("article", ids))
    running = LiveCounts(shop, capacity)
    for call in np.split(np.arange(count), 90):
        running.add([event(f"u{user[n]}", ids[item[n]], n // 70) for n in call.tolist()])
    log = sequences(np.bincount(user), item, time=START + np.arange(count) // 70)
    blocks = [log.where(user % 3 == part) for part in range(3)]

    request = {"now": START + count, "item_id": ["i3", "i4"]}
    assert running.fields(request) == LiveCounts.from_log(shop, blocks, capacity).fields(request)
    assert running._timeline.events.shape[1] <= 1.25 * capacity
    assert max(len(running._users), len(running._items)) <= 2 * capacity


def test_no_window_parts_users_who_chose_one_item_in_one_second():
    """They differ only in how near they are to the customer, and 40 of them span several windows' ends."""
    earlier = [event(f"u{n}", "ab"[n % 2], 0) for n in range(0, 40, 3)]
    tied = [event(f"u{n}", "c", 5_000) for n in range(40)]
    request = {"now": START + 6_000, "item_id": ["a", "b"]}
    assert counts_of(earlier + tied).fields(request) == counts_of(tied[::-1] + earlier).fields(request)
    assert column(counts_of(earlier + tied), "last_16", 6_000)["c"] == 40
