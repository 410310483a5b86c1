"""What a team sees that runs the pipeline every day with nobody watching."""

import re
import shutil

import numpy as np
import pyarrow.parquet as pq

from afra.datasets.shop import simulate
from tests.pipeline.harness import afra, card, metrics, recommended, versions, write_day, write_items, write_shop


def test_three_simulated_days_are_pushed_refused_and_pushed(tmp_path):
    config = simulate(tmp_path / "shop", events=40_000, articles=600, outfits=150, days=10)
    days, out = sorted((tmp_path / "shop" / "events").iterdir()), tmp_path / "out"
    exports = {day: pq.read_table(day) for day in days}

    def run_on(count, poisoned=False):
        for day in days:
            day.unlink(missing_ok=True)
        for day in days[:count]:
            table = exports[day]
            if poisoned and day != days[count - 1]:  # a bad join has given the older events to the wrong customers
                users = table["user_id"].take(np.random.default_rng(0).permutation(len(table)))
                table = table.set_column(0, "user_id", users)
            pq.write_table(table, day)
        options = ["--models", "item_knn", "--set", "evaluation.diagnostics=false"]
        return afra("run", config, "--output", out, *options)

    ended = run_on(8).expect(0)
    [first] = versions(out, "item_knn")
    assert not re.search(r"^(WARNING|[IWE]\d{4} )|tensorflow|apache_beam", ended.err, re.MULTILINE)
    assert "pushed" in ended.out and str(first) in ended.out
    assert list(metrics(out)) == ["item_knn", "popularity"]
    assert not versions(out, "popularity"), "the baseline that the gate adds is not served"

    ended = run_on(9, poisoned=True).expect(3)
    refused = metrics(out)["item_knn"]
    assert not refused["blessed"] and refused["reason"] in ended.err and "refused" in ended.out
    assert versions(out, "item_knn") == [first]
    assert (out / "report.html").exists()

    run_on(10).expect(0)
    scored = versions(out, "item_knn", "evaluated")
    assert [card(version)["evaluated_version"] for version in versions(out, "item_knn")] == [
        int(scored[0].name),
        int(scored[2].name),
    ]
    assert metrics(out)["item_knn"]["against_served"]["all"]["cases"] > 0
    assert card(versions(out, "item_knn")[1])["learned_until"] > card(scored[2])["learned_until"], "it has caught up"


def test_drift_refresh_and_rolling_back(tmp_path):
    shop, out = tmp_path / "shop", tmp_path / "out"
    config = write_shop(shop, days=5, split={"catch_up": False})
    afra("run", config, "--output", out).expect(0)
    [first], [twin] = versions(out), versions(out, under="evaluated")
    assert card(first)["learned_until"] == card(twin)["learned_until"]
    assert "8" in recommended(first, item_id=["7"], k=3)

    write_items(shop, count=41, sold_out={8})
    write_day(shop, 5, users=2)  # a new day has just begun
    afra("refresh", config, "--output", out).expect(0)
    _, refreshed = versions(out)
    assert set(recommended(refreshed, item_id=["7"], k=100)) == {str(item) for item in range(41)} - {"8"}
    assert card(refreshed)["evaluated_version"] == int(twin.name)
    shutil.rmtree(refreshed)

    for day in (0, 1, 2, 5):
        (shop / "events" / f"{day}.parquet").unlink()
    ended = afra("run", config, "--output", out).expect(2)
    assert "fell from 2,000 to 800" in ended.err and ended.last_step == "DriftCheck"
    assert versions(out) == [first]

    accepting = ["--set", "drift.accept=true", "--set", "evaluation.tolerance=0.5"]
    afra("run", config, "--output", out, *accepting).expect(0)
    _, newest = versions(out)
    assert int(newest.name) > int(refreshed.name)
