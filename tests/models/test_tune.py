import json

import yaml
from typer.testing import CliRunner

from afra.cli.main import app
from afra.schemas.config_file import config_from_text
from tests.pipeline.harness import write_shop


def test_tune_recovers_a_deliberately_bad_learning_rate(tmp_path, monkeypatch):
    monkeypatch.setattr("afra.storage.memory.share_one_heap", lambda: None)
    monkeypatch.setattr("afra.cli.main.show_progress", lambda verbose: None)
    bad = {"kind": "afra", "learning_rate": 1e-7, "length": 4, "max_steps": 30}
    config = write_shop(tmp_path / "shop", days=5, models={"mine": bad})
    ended = CliRunner().invoke(app, ["tune", str(config), "--output", str(tmp_path / "out"), "--max-seconds", "1"])
    assert ended.exit_code == 0, ended.exception
    tuned = config_from_text(yaml.safe_dump({"events": {"path": "e"}}) + ended.stdout, tmp_path).models["mine"]
    assert (tuned.kind, tuned.length, tuned.max_seconds) == ("afra", 4, None) and tuned.learning_rate > 1e-4
    as_configured, *others = (
        trial["validation_ndcg"] for trial in json.loads((tmp_path / "out/trials-mine.json").read_text())
    )
    assert max(others) > 1.3 * as_configured
