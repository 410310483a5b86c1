"""Publishing, refreshing and rolling back against an S3 server on loopback."""

import logging
from uuid import uuid4

import boto3
import pyarrow.parquet as pq
import pytest
import s3fs
from moto.server import ThreadedMotoServer
from upath import UPath

from afra.schemas.model_card import read_card, versions
from afra.storage.output import Output, copy, files_in
from afra.storage.registry import served
from tests.pipeline.harness import afra, recommended, write_day, write_items, write_shop
from tests.pipeline.stand_ins import release


@pytest.fixture(scope="module")
def server():
    """The environment in which S3's clients talk to it, and to nothing else."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    moto.start()
    yield {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{moto.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "NO_PROXY": "127.0.0.1",
    }
    moto.stop()


@pytest.fixture
def output(server, monkeypatch):
    for name, value in server.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    boto3.client("s3").create_bucket(Bucket=(bucket := uuid4().hex))
    return Output.at(f"s3://{bucket}/out")


def create_folder(path):
    """As a console's button does: an empty object whose name ends in a slash."""
    bucket, _, key = path.path.partition("/")
    boto3.client("s3").put_object(Bucket=bucket, Key=f"{key}/", Body=b"")


def test_folder_markers_hide_no_version_and_are_not_copied(output, tmp_path):
    _, version = release(output, "a")
    for folder in (output.folder, output.folder / "serving", output.serving("m"), version, version / "assets.extra"):
        create_folder(folder)
    s3fs.S3FileSystem.clear_instance_cache()  # as in a new process
    assert served(Output.at(str(output.folder)), "m") == version
    copy(version, UPath(tmp_path))
    assert [file.name for file in files_in(UPath(tmp_path))] == ["afra.json", "origin.json", "saved_model.pb"]


@pytest.mark.parametrize("failing", ["origin.json", "saved_model.pb"])
def test_a_failure_in_mid_copy_leaves_what_was_served(output, monkeypatch, failing):
    _, version = release(output, "a")
    copy_on_server = output.folder.fs.cp_file

    def lose_the_source(source, target):
        if "/serving/" in target and target.endswith(failing):
            output.folder.fs.rm(source)
        copy_on_server(source, target)

    with monkeypatch.context() as patch, pytest.raises(FileNotFoundError):
        patch.setattr(output.folder.fs, "cp_file", lose_the_source)
        release(output, "b")
    _, unfinished = versions(output.serving("m"))
    assert served(output, "m") == version and not (unfinished / "saved_model.pb").exists()
    assert (release(output, "b")[1] / "saved_model.pb").read_text() == "b"


def test_a_file_that_cannot_be_read_replaces_nothing(output, tmp_path):
    output.write(output.lists("parquet"), b"yesterday's")
    with pytest.raises(OSError):
        copy(UPath(tmp_path / "lost.parquet"), output.lists("parquet"))
    assert output.lists("parquet").read_bytes() == b"yesterday's"


def test_a_refresh_and_a_rollback(output, server, tmp_path):
    shop, on_disk = tmp_path / "shop", tmp_path / "out"
    config = write_shop(shop, batch={"k": 3})
    afra("run", config, "--output", on_disk).expect(0)
    write_day(shop, 3)
    afra("run", config, "--output", on_disk).expect(0)
    for name in ("serving", "evaluated", "log", "lists.parquet", "lists.json", "accepted_data.json"):
        copy(UPath(on_disk / name), output.folder / name)
    for folder in (output.folder / "serving", output.serving("near"), output.logs):
        create_folder(folder)
    first, second = (read_card(version).learned_until for version in versions(output.serving("near")))

    write_items(shop, sold_out={8})
    for command, learned_until in ((("refresh", config, "--output"), second), (("rollback",), first)):
        afra(*command, output.folder, environment=server).expect(0)
        version = served(output, "near")
        assert read_card(version).learned_until == learned_until
        assert {"6", "8"} & set(recommended(version, item_id=["7"], k=5)) == {"6"}
        with output.lists("parquet").open("rb") as file:
            assert "8" not in pq.read_table(file)["item_id"].to_pylist()
