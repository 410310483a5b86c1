"""A shop's calendar through the real commands, with nobody watching. Each day must end as an operator would want."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from afra.storage.logs import newest_log
from afra.storage.output import Output
from tests.pipeline.harness import (
    DAY,
    ITEMS,
    START,
    afra,
    card,
    metrics,
    recommended,
    versions,
    write_items,
    write_shop,
)

HOUR = 3_600
CRAWLED = {"38", "39"}  # no customer wants these


def trading_day(day, visits=80, hours=(8, 20)):
    """Each visit walks five steps round a ring of items."""
    rng, (visit, step) = np.random.default_rng(day), np.divmod(np.arange(visits * 5), 5)
    starts = np.linspace(hours[0] * HOUR, hours[1] * HOUR - 600, visits).astype(int)
    return pa.table(
        {
            "user_id": day * 1_000 + visit,
            "item_id": (rng.integers(ITEMS - 2, size=visits)[visit] + step) % (ITEMS - 2),
            "timestamp": START + day * DAY + starts[visit] + step * rng.integers(20, 90, size=visits)[visit],
        }
    )


def crawl(day, events=180):
    step = np.arange(events)
    return pa.table(
        {
            "user_id": np.full(events, 999_999),
            "item_id": 38 + step % 2,
            "timestamp": START + day * DAY + 12 * HOUR + step,
        }
    )


class Shop:
    def __init__(self, folder):
        self.folder, self.out, self.clock = folder / "shop", folder / "out", START
        self.config = write_shop(self.folder, days=0, batch={"k": 5}, keep={"trainings": 3})

    def export(self, day, table):
        pq.write_table(table, self.folder / "events" / f"{day}.parquet")

    def at(self, day, hour=3):
        self.clock = START + day * DAY + hour * HOUR
        return self

    def command(self, *arguments):
        self.clock += 60
        return afra(*arguments, clock=self.clock)

    def run(self):
        return self.command("run", self.config, "--output", self.out)

    def refresh(self):
        return self.command("refresh", self.config, "--output", self.out)

    @property
    def served(self):
        return versions(self.out)[-1]

    def pushes(self, last_day):
        ended = self.run().expect(0)
        assert "pushed" in ended.out
        assert (card(self.served)["learned_until"] - START) // DAY == last_day

    def stops(self, command, message):
        before = versions(self.out)
        assert message in command().expect(2).err
        assert versions(self.out) == before

    def listed(self):
        """Every item of the batch lists, each of which is still full."""
        lists = pq.read_table(self.out / "lists.parquet")
        assert lists.num_rows == 5 * len(set(lists["user_id"].to_pylist()))
        return set(lists["item_id"].to_pylist())


def test_a_shops_calendar(tmp_path):
    shop = Shop(tmp_path)
    for day in range(7):
        shop.export(day, trading_day(day))
    shop.export(7, trading_day(7, visits=720))  # a peak
    shop.at(8).pushes(7)

    shop.export(8, trading_day(8))
    yesterday = shop.served
    shop.at(9).pushes(8)
    assert metrics(shop.out)["near"]["compared_with"] == int(yesterday.name)

    # The shop is closed for a day, and nothing happens.
    before = versions(shop.out)
    ended = shop.at(10).run().expect(0)
    assert "already served" in ended.out and "pushed" not in ended.out
    shop.refresh().expect(0)
    assert versions(shop.out) == before

    # The export is read while it is being written, and then in the first hour of the next day, with every row twice.
    (shop.folder / "events" / "8.parquet").unlink()
    shop.stops(shop.at(10, hour=8).run, "as when a file is read while it is being written")
    for day in range(9):
        shop.export(day, pa.concat_tables([trading_day(day, visits=720 if day == 7 else 80)] * 2))
    shop.export(10, pa.concat_tables([trading_day(10, visits=7, hours=(8, 9))] * 2))
    shop.at(10, hour=9).pushes(10)
    assert recommended(shop.served, item_id=["7"], k=1) != ["7"], "it does not echo the last click"

    # Most of a day is lost. The next day passes by itself, though a crawler makes 30% of it.
    shop.export(10, trading_day(10))
    shop.export(11, trading_day(11, visits=8))
    shop.stops(shop.at(12).run, "the last day has")
    shop.export(12, pa.concat_tables([trading_day(12), crawl(12)]))
    shop.at(13).pushes(12)
    assert not CRAWLED & set(recommended(shop.served, k=10))

    # Faults in the stock feed are refused, and real changes go through while the log is being rotated.
    write_items(shop.folder, sold_out=range(1, ITEMS))
    shop.stops(shop.refresh, "the available items fell from 40 to 1")
    pq.write_table(pa.table({"item_id": range(ITEMS), "in_stock": [""] * ITEMS}), shop.folder / "items.parquet")
    shop.stops(shop.refresh, "in_stock")
    assert "8" in shop.listed()
    (shop.folder / "events").rename(shop.folder / "rotated")
    write_items(shop.folder, count=ITEMS + 1, sold_out={8})
    shop.at(13, hour=9).refresh().expect(0)
    (shop.folder / "rotated").rename(shop.folder / "events")
    assert set(recommended(shop.served, k=100)) == {str(item) for item in range(ITEMS + 1)} - {"8"}
    assert "8" not in shop.listed()

    # A rollback passes over that refresh, keeps today's stock, and lasts.
    shop.command("rollback", shop.out).expect(0)
    assert (card(shop.served)["learned_until"] - START) // DAY == 10
    assert set(recommended(shop.served, k=100)) == {str(item) for item in range(ITEMS + 1)} - {"8"}
    trainings = json.loads(shop.command("versions", shop.out, "--json").expect(0).out)["models"]["near"]
    states = [((one["learned_until"] - START) // DAY, one["served"], one["withdrawn"]) for one in trainings]
    assert states == [(12, False, True), (10, True, False), (8, False, False)]
    assert trainings[0]["gate_value"] == metrics(shop.out)["near"]["gate_value"]
    rolled_back = shop.served
    assert "withdrawn" in shop.at(14).run().expect(0).out and shop.served == rolled_back

    # The export has died. That fails in time, and mends itself.
    shop.stops(shop.at(18).run, "has not advanced for 5 days")
    shop.export(18, trading_day(18))
    shop.at(19).pushes(18)

    kept = {(card(version)["learned_until"] - START) // DAY for version in versions(shop.out)}
    assert kept == {8, 10, 12, 18} and len(versions(shop.out)) == 4
    assert len(list((shop.out / "pipeline").glob("SequenceGen/examples/*"))) == 1
    assert len(list((shop.out / "log").iterdir())) == 2
    summary = json.loads((newest_log(Output.at(shop.out)).folder / "summary.json").read_text())
    assert (summary["last_time"] - START) // DAY == 18
