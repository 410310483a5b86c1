"""Crawlers are marked, and customers are not."""

import numpy as np
import pytest

from afra.schemas.sequences import DAY, Part
from tests.data.logs import START, built, configure, sequences, write

DAYS = 12
LAST = START + (DAYS - 1) * DAY + 40_000


def shop():
    """60 visits a day on 200 items; half are a stranger's. One heavy customer has 40 events every day."""
    random, rows = np.random.default_rng(0), []
    for day in range(DAYS):
        visitors = [(f"u{n}" if n % 2 else f"u{day}-{n}", random.geometric(0.25)) for n in random.choice(400, 60)]
        for user, size in [*visitors, ("heavy", 40)]:
            start = START + day * DAY + random.integers(30_000, 60_000)
            rows += [(user, f"i{int(200 * random.random() ** 2)}", start + 30 * n) for n in range(size)]
        rows.append(("night", "i0", START + day * DAY + 80_000))
    return rows


def walks(visitors, items, time=LAST):
    return [(f"bot{time}-{n}", item, time + 10 * n + step) for n in range(visitors) for step, item in enumerate(items)]


def marked(folder, rows, text=""):
    folder.mkdir(exist_ok=True)
    write(folder / "events.csv", "user_id,item_id,timestamp", rows)
    block = sequences(built(configure(folder, text), folder)[0])
    return block, np.array(block.users.to_pylist())[block.user]


SCRIPTS = {
    "the whole catalogue": [("bot", f"i{n % 200}", LAST + n) for n in range(400)],
    "a handful in a loop": [(f"bot{n % 3}", f"i{198 + n % 2}", LAST + n) for n in range(120)],
    "fresh ids": walks(40, ["i197", "i198", "i199"]),
    "fresh ids and a best seller": walks(60, ["i0", "new"]),
    "fresh ids every day": [row for day in range(6) for row in walks(40, ["i198", "i199"], LAST - day * DAY)],
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_is_marked_and_stays_a_case(tmp_path, script):
    block, users = marked(tmp_path, shop() + SCRIPTS[script])
    bot = np.char.startswith(users, "bot")
    assert block.scripted[bot].all()
    assert block.scripted[~bot].sum() <= 5  # a stranger who looked at nothing but the script's items
    assert block.target.all()


def test_a_slow_script_is_marked_once_it_outweighs_several_customers(tmp_path):
    rows = [("bot", "i199", LAST - day * DAY + n) for day in range(DAYS) for n in range(20)]
    block, users = marked(tmp_path, shop() + rows)
    assert (~block.scripted[users == "bot"]).sum() < 50
    assert not block.scripted[users != "bot"].any()


@pytest.mark.parametrize(
    "rush",
    [
        walks(80, ["new"]),
        walks(40, ["new", "newer"]) + [(f"u{2 * n + 1}", item, LAST) for n in range(15) for item in ("new", "newer")],
        [("u1", f"i{n}", LAST) for n in range(150)],
    ],
    ids=["a shared link", "a drop that customers want too", "a large order"],
)
def test_a_real_rush_is_not_marked(tmp_path, rush):
    assert not marked(tmp_path, shop() + rush)[0].scripted.any()


@pytest.mark.parametrize("split", ["test_days: 1", "leave_last: true"])
def test_no_test_event_marks_a_training_event(tmp_path, split):
    early = [("bot", "i199", LAST - 2 * DAY + n) for n in range(29)]
    late = [("bot", "i199", LAST + n if "days" in split else LAST - 2 * DAY + 29 + n) for n in range(300)]
    block, users = marked(tmp_path, shop() + early + late[: 300 if "days" in split else 2], f"split: {{{split}}}")
    assert block.scripted[(users == "bot") & (block.part == Part.TRAIN)].tolist() == [False] * 29
