"""The three Beam jobs on a Dask cluster of two worker processes on loopback."""

import pyarrow.parquet as pq
import pytest
from dask.distributed import LocalCluster

from afra.data.sequences.records import read_blocks
from afra.storage.logs import newest_log
from afra.storage.output import Output
from tests.pipeline.harness import afra, metrics, write_shop


@pytest.fixture(scope="module")
def cluster():
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=0, **addresses) as started:
        yield started


def on_dask(cluster):
    return (
        "--set",
        f"cluster.local_beam_options=[--runner=DaskRunner, '--dask_client_address={cluster.scheduler_address}']",
    )


def results(out):
    records = [block.to_bytes() for block in read_blocks(newest_log(Output.at(out)).record_files)]
    figures = {name: (model["realtime"], model["batch"], model["lists"]) for name, model in metrics(out).items()}
    return records, figures, pq.read_table(out / "lists.parquet").to_pylist()


def test_a_run_on_dask_equals_one_in_this_process(cluster, tmp_path):
    run = ("run", write_shop(tmp_path / "shop", batch={"k": 3}), "--output")
    afra(*run, tmp_path / "here").expect(0)
    afra(*run, tmp_path / "dask", *on_dask(cluster)).expect(0)
    assert results(tmp_path / "dask") == results(tmp_path / "here")
    worked = {key for key, prefix in cluster.scheduler.task_prefixes.items() if prefix.all_durations}
    assert any("run_bundle" in key for key in worked)


def test_a_fault_found_on_a_worker_is_one_clean_message(cluster, tmp_path):
    too_few = ("--set", "evaluation.min_cases=9999", "--set", "split.test_days=1")
    ended = afra("run", write_shop(tmp_path), "--output", tmp_path / "out", *too_few, *on_dask(cluster)).expect(2)
    assert ended.err.splitlines()[-1].startswith("afra: too few test cases")
