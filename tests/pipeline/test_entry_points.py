"""The ways in other than `afra run`: TFX's own command, a team's pipeline, and faults that must show at once."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.pipeline.harness import Started, afra, metrics, versions, write_shop

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def test_tfx_creates_runs_and_compiles_the_runner_files(tmp_path):
    out = tmp_path / "out"
    afra("runners", tmp_path).expect(0)
    environment = {
        "HOME": str(tmp_path),
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "AFRA_CONFIG": str(write_shop(tmp_path / "shop", models={"near": {"kind": "co_occurrence"}})),
        "AFRA_OUTPUT": str(out),
    }

    def tfx(command):
        ended = subprocess.run(
            [BIN / "tfx", *command.split()], cwd=tmp_path, env=os.environ | environment, text=True, capture_output=True
        )
        assert ended.returncode == 0 and "damaged" not in ended.stderr, ended.stderr

    tfx("pipeline create --engine local --pipeline-path local_runner.py")
    assert not versions(out)
    tfx("run create --engine local --pipeline-name ring")
    assert len(versions(out)) == 1 and metrics(out)["near"]["blessed"]
    tfx("pipeline compile --engine vertex --pipeline-path vertex_runner.py")
    assert "Pusher-near" in (tmp_path / "pipeline.json").read_text()
    assert "retryPolicy" in (tmp_path / "pipeline.json").read_text()


def test_the_kubeflow_runner_file_writes_a_spec(tmp_path):
    afra("runners", tmp_path).expect(0)
    environment = {"AFRA_CONFIG": str(write_shop(tmp_path / "shop")), "AFRA_OUTPUT": str(tmp_path / "out")}
    assert Started(tmp_path / "kubeflow_runner.py", environment=environment).wait().expect(0).out == "ring.yaml\n"


def test_a_teams_own_pipeline_pushes_a_model(tmp_path):
    example = ROOT / "examples" / "own_pipeline" / "team_pipeline.py"
    ended = Started(example, write_shop(tmp_path / "shop"), tmp_path / "out").wait().expect(0)
    assert f"Now serving {versions(tmp_path / 'out')[0]}" in ended.out


def test_no_file_beside_the_runners_hides_a_library():
    assert [file.stem for file in (ROOT / "pipeline").glob("[a-z]*.py") if find_spec(file.stem)] == []


def test_runners_keeps_a_file_that_was_edited(tmp_path):
    (tmp_path / "vertex_runner.py").write_text("ours")
    afra("runners", tmp_path).expect(2)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["ours"]


def test_help_loads_no_heavy_library():
    code = "import sys, afra.cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"tensorflow", "apache_beam", "tfx", "duckdb", "pandas", "matplotlib"} & set(loaded)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("events.usr=id", "did you mean `user`"),
        ("events.user=customer", "no column `customer`"),
        ("entities.item.available=stock", "no column `stock`"),
        ("entities.item.path=absent.csv", "absent.csv: no such file"),
        ("batch.model=naer", "did you mean `near`"),
    ],
)
def test_a_bad_config_or_table_stops_the_run_before_tfx_starts(tmp_path, override, message):
    ended = afra("run", write_shop(tmp_path), "--output", tmp_path / "out", "--set", override).expect(2)
    assert message in ended.err.splitlines()[0] and "Loading" not in ended.err
    assert not (tmp_path / "out").exists()


def test_a_fault_found_inside_beam_is_one_clean_message(tmp_path):
    ended = afra("run", write_shop(tmp_path), "--output", tmp_path / "out", "--set", "evaluation.min_cases=999").expect(
        2
    )
    assert ended.last_step == "SequenceGen" and not ended.out
    assert ended.err.splitlines()[-1].startswith("afra: too few test cases") and "while running" not in ended.err


def test_refresh_needs_a_served_model(tmp_path):
    assert "`afra run` comes first" in afra("refresh", write_shop(tmp_path), "--output", tmp_path / "out").expect(2).err


@pytest.mark.parametrize("name", ["out [1]", "out?", "a-file/out"])
def test_an_unusable_output_folder_is_refused_before_training(tmp_path, name):
    (tmp_path / "a-file").touch()
    ended = afra("run", write_shop(tmp_path), "--output", tmp_path / name).expect(2)
    assert name in ended.err and len(ended.err.splitlines()) == 1
