import json
import subprocess
import sys

import pytest

from afra.cli.check import check
from afra.schemas.sequences import DAY
from tests.data.logs import START, clicks, write

LIST_MODULES = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"


@pytest.fixture
def config(tmp_path):
    rows = [(*row, "\x1b[31mDE") for row in [*clicks(), ("", "i1", START)]]
    write(tmp_path / "events.csv", "user_id,item_id,timestamp,country", rows)
    (tmp_path / "afra.yaml").write_text("events: {path: events.csv, context: [country]}")
    return str(tmp_path / "afra.yaml")


def test_json_has_the_counts_and_too_little_data_is_no_failure_and_nothing_heavy_loads(config):
    command = [sys.executable, "-c", f"{LIST_MODULES}; from afra.cli.main import main; main()"]
    done = subprocess.run([*command, "check", config, "--json"], capture_output=True, text=True, check=True)
    expected = {"events": 60, "users": 6, "items": {"item": 5}, "skipped": {"missing_user": 1}, "first_time": START}
    *lines, modules = done.stdout.splitlines()
    printed = json.loads("".join(lines))
    assert {key: printed[key] for key in expected} == expected
    assert printed["last_time"] == START + 59 * DAY // 10
    assert "too few test cases" in printed["stops"][0]
    assert set(modules.split()) & {"duckdb", "tensorflow", "tfx", "apache_beam"} == {"duckdb"}


@pytest.mark.parametrize(
    ("more", "doubt"),
    [
        ([("9999", f"i{n % 5}", START + n) for n in range(80)], "the user '9999' has 57% of the events"),
        ([(f"u{n % 6}", "POST", START + n) for n in range(80)], "the item 'POST' has 57% of the events"),
        ([("u1", "7", START), ("u1", "7.0", START)], "`item` ids are written both as 7 and as 7.0"),
        ([("7", "i1", START), ("7.0", "i1", START)], "user ids are written both as 7 and as 7.0"),
        ([("u1", "i1", 0)], "1 event(s) are dated 1970"),
    ],
)
def test_what_would_make_the_model_wrong_comes_first(config, tmp_path, capsys, more, doubt):
    write(tmp_path / "events.csv", "user_id,item_id,timestamp,country", [(*row, "DE") for row in clicks() + more])
    check(config, overrides=["evaluation.min_cases=10"])
    printed = capsys.readouterr().out
    assert printed.startswith(f"Look at this first\n  {doubt}")
    assert "Ready" not in printed


def test_baskets_and_repeats_are_reported_and_the_window_is_no_problem(tmp_path, capsys):
    rows = [(user, item, START + day * DAY, day) for user in "uv" for day in range(5) for item in ("milk", f"i{day}")]
    write(tmp_path / "events.csv", "user_id,item_id,timestamp,order_id", rows)
    (tmp_path / "afra.yaml").write_text("events: {path: events.csv, basket: order_id}\nsplit: {window_days: 3}")
    check(str(tmp_path / "afra.yaml"), overrides=["evaluation.min_cases=4"])
    printed = capsys.readouterr().out
    assert "8 baskets of 2.0 targets on average\n  38% of the targets are repeats" in printed
    assert "4 left out" in printed
    assert "Problems" not in printed


def test_the_text_shows_problems_and_thinness_and_no_control_character(config, capsys):
    check(config, overrides=["evaluation.min_cases=10"])
    printed = capsys.readouterr().out
    assert "events.csv, row 61" in printed
    assert "country=\\x1b[31mDE" in printed
    assert "Ready. Next: afra run" in printed
