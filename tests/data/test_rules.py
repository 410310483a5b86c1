"""What is counted, what stops a run, and what the catalogue holds."""

import re

import numpy as np
import pytest

from afra.schemas.errors import InputError
from afra.schemas.sequences import DAY
from afra.schemas.summary import Density
from tests.data.logs import START, built, checked, clicks, configure, write


def found(summary):
    return {(problem.table, problem.reason): (problem.count, problem.row) for problem in summary.problems}


def test_every_event_left_out_is_counted_with_its_place(tmp_path):
    faulty = [("", "i1", START), ("u1", "", START), ("u1", "i1", "soon"), ("u1", "i1", ""), ("u1", "i1", "2099-01-01")]
    summary = checked(tmp_path, [*clicks(), *faulty, ("u1", "i1")])
    assert found(summary) == {
        ("events", "missing_user"): (1, 61),
        ("events", "missing_item"): (1, 62),
        ("events", "unreadable `timestamp`"): (1, 63),
        ("events", "missing_time"): (2, 63),
        ("events", "stray_time"): (1, 65),
        ("events", "malformed_row"): (1, 66),
    }
    assert (summary.events, sum(summary.skipped.values()), summary.cases, summary.stops) == (60, 6, 10, [])


@pytest.mark.parametrize(
    ("count", "days_later", "events", "strays"),
    [
        (2000, 9, "", 1),
        (60, 9, "", 0),
        (200, 40, "", 1),
        (2000, 6, "", 1),
        (2000, 0.5, "", 0),
        (60, 900, "stray_times: keep", 0),
    ],
)
def test_a_stray_is_both_late_and_rare(tmp_path, count, days_later, events, strays):
    summary = checked(tmp_path, [*clicks(count), ("u1", "i1", START + (5 + days_later) * DAY)], events=events)
    assert summary.skipped.get("stray_time", 0) == strays


def test_the_window_is_the_days_before_the_test_period(tmp_path):
    summary = checked(tmp_path, clicks(), "split: {test_days: 1, window_days: 2}")
    assert (summary.first_time, summary.skipped, summary.stops) == (START + 3 * DAY, {"outside_window": 30}, [])


def test_last_day_ends_the_log_early(tmp_path):
    day = np.datetime64(START + 3 * DAY, "s").astype("datetime64[D]")
    summary = checked(tmp_path, clicks(), f"split: {{last_day: {day}}}")
    assert (summary.test_from, summary.skipped, summary.cases) == (START + 3 * DAY, {"outside_window": 20}, 10)
    with pytest.raises(InputError, match="no event on or before 1999-01-01"):
        checked(tmp_path, clicks(), "split: {last_day: 1999-01-01}")


def test_ids_that_a_spreadsheet_rounded_are_reported(tmp_path):
    summary = checked(tmp_path, [*clicks(), ("-8.8453E+18", "i1", START), ("u1", "3,49992E+18", START)])
    assert found(summary) == {("events", "rounded_id"): (2, 61)}


@pytest.mark.parametrize(
    ("rows", "text", "message"),
    [
        ([("", *row[1:]) for row in clicks()] + clicks(), "", "50% of the events are unusable"),
        (clicks(), "entities: {item: {path: items.csv}}", "100% of the events on `item` name an id"),
        (clicks(), "evaluation: {min_cases: 11}\nsplit: {test_days: 1}", "holds 10 target events, and 11 are needed"),
        (clicks(), "split: {test_days: 6}", "none is left to train on"),
        (clicks(12), "split: {leave_last: true}", "0 users have the 3 target events"),
        ([(user, "only", time) for user, _, time in clicks()], "", "single item"),
        (clicks(), "recommend: {actions: [vew]}", "no targets.*did you mean `view`"),
        (clicks()[::-1], "recommend: {actions: [buy]}", "ends on 2024-03-23, holds no target events"),
    ],
)
def test_what_stops_a_run(tmp_path, rows, text, message):
    write(tmp_path / "items.csv", "item_id", [["other"]])
    rows = [(*row, "buy" if row[2] < START + DAY else "view") for row in rows]
    (stop,) = checked(tmp_path, rows, text, "action: action", "user_id,item_id,timestamp,action").stops
    assert re.search(message, stop)


@pytest.mark.parametrize(
    ("time", "text", "events", "message"),
    [
        (20240318, "", "", "`time_format` to '%Y%m%d'"),
        (20240318120000, "", "", "`time_format` to '%Y%m%d%H%M%S'"),
        (45369, "", "", "`time_format` to 'spreadsheet'"),
        ("", "", "", "no usable event"),
        (START, "", "order: when, time: wen", "no column `wen`; did you mean `when`"),
        (START, "split: {test_days: 1}", "order: when", "need times"),
    ],
)
def test_times_that_cannot_be_used(tmp_path, time, text, events, message):
    header = "user_id,item_id," + ("when" if events else "timestamp")
    with pytest.raises(InputError, match=message):
        checked(tmp_path, [("u", "a", time), ("u", "b", time)], text, events, header)


def test_the_catalogue_joins_tables_members_and_events(tmp_path):
    rows = [("u", "o1", START, "outfit"), ("u", "7", START, "article"), ("u", "5", START, "article")]
    rows += [("u", "o0", START + DAY, "outfit"), ("u", "o1", START + DAY, "outfit"), ("u", "x", START, "banner")]
    write(tmp_path / "events.csv", "user_id,item_id,timestamp,entity", rows)
    articles = [(8, ["b", ""], 2.0, [1.0, 2.0]), (7, None, None, None), (8, ["c"], 3.0, None), (None, None, 1.0, None)]
    write(tmp_path / "articles.parquet", "item_id,tags,price,image", articles)
    write(tmp_path / "outfits.csv", "item_id,Title,by,stock", [("o2", "Two", "cy", "no"), ("o1", "One", "cy", "")])
    write(tmp_path / "parts.csv", "outfit,article", [("o1", 8), ("o1", 7), ("o1", 7), ("o2", 9)])
    text = """recommend: {entity: outfit}
entities:
  article: {path: articles.parquet, categorical: [tags], numeric: [price], vector: image}
  outfit:
    path: outfits.csv
    available: stock
    members: {path: parts.csv, entity: article, parent: outfit, member: article}
  creator: {members: {path: outfits.csv, entity: outfit, parent: by, member: item_id}}"""
    dataset, summary = built(configure(tmp_path, text, "path: events.csv, entity: entity"), tmp_path)
    outfit, article, creator = dataset.catalogue.entities
    assert outfit.table.to_pydict() == {
        "id": ["o1", "o2", "o0"],
        "available": [None, False, False],
        "name": ["One", "Two", None],
        "members": [[1, 2], [3], []],
    }
    assert article.table.to_pydict() == {
        "id": ["5", "7", "8", "9"],
        "available": [False, True, True, False],
        "vector": [None, None, [1, 2], None],
        "categorical:tags": [None, None, ["b"], None],
        "numeric:price": [None, None, 2, None],
    }
    assert creator.table.to_pydict() == {"id": ["cy"], "members": [[0, 1]]}
    assert (outfit.trained, article.trained, summary.unknown_item_share, summary.stops) == (2, 4, 0.4, [])
    assert found(summary) == {
        ("events", "unknown_entity"): (1, 6),
        ("events", "unlisted_item"): (2, 3),
        ("entities.article", "duplicate_item"): (1, 3),
        ("entities.article", "missing_id"): (1, 4),
        ("entities.outfit.members", "duplicate_member"): (1, 3),
        ("entities.outfit.members", "unlisted_member"): (1, 4),
    }


def test_cycles_of_members_are_cut_and_the_rest_is_kept(tmp_path):
    write(tmp_path / "events.csv", "user_id,item_id,timestamp", clicks())
    write(tmp_path / "m.csv", "a,b", [("i0", "i1"), ("i1", "i2"), ("i2", "i1"), ("i3", "i3"), ("i2", "i4")])
    config = configure(tmp_path, "entities: {item: {members: {path: m.csv, entity: item, parent: a, member: b}}}")
    dataset, summary = built(config, tmp_path)
    assert dataset.catalogue.target.table["members"].to_pylist() == [[1], [], [4], [], []]
    assert found(summary) == {("entities.item.members", "member_cycle"): (3, 2)}


def test_vectors_of_two_lengths_are_refused(tmp_path):
    write(tmp_path / "items.csv", "item_id,v", [("i0", "[1, 2]"), ("i1", "[1, 2, 3]"), ("i2", "[3, 4]")])
    with pytest.raises(InputError, match="`v`, row 2: a vector of 3 numbers among vectors of 2"):
        checked(tmp_path, clicks(), "entities: {item: {path: items.csv, vector: v}}")


def test_a_planted_thinness_is_recovered(tmp_path):
    customers = {("sofa", "US"): 40, ("sofa", "DE"): 10, ("lamp1", "US"): 6, ("lamp2", "US"): 2, ("lamp2", "DE"): 2}
    rows = [
        (f"{store}{n}", item, START + day * DAY, "phone", store)
        for (item, store), count in customers.items()
        for n in range(count)
        for day in range(3)
    ]
    write(tmp_path / "items.csv", "item_id,category", [("sofa", "sofas"), ("lamp1", "lamps"), ("lamp2", "lamps")])
    text = "entities: {item: {path: items.csv, categorical: [category]}}"
    summary = checked(tmp_path, rows, text, "context: [device, store]", "user_id,item_id,timestamp,device,store")

    def density(items, customers, days):
        return Density(items=items, customers_per_item=customers, days_needed=days)

    assert summary.thinness.overall == density(3, 20, 6)
    assert summary.thinness.categories == {"lamps": density(2, 5, 21), "sofas": density(1, 50, 3)}
    assert summary.thinness.stores == {"DE": density(2, 6, 17), "US": density(3, 16, 7)}
    assert "20 customers per item, against 34" in summary.warnings[-1]
