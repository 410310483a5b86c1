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


def test_the_text_shows_problems_and_thinness_and_no_control_character(config, capsys):
    check(config, overrides=["evaluation.min_cases=10"])
    printed = capsys.readouterr().out
    assert "events.csv, row 61" in printed
    assert "country=\\x1b[31mDE" in printed
    assert "Ready. Next: afra run" in printed
