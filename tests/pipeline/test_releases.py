"""The final export, a refresh and a rollback in their rarer cases, without the pipeline around them."""

import numpy as np
import pyarrow.parquet as pq
from msgspec.structs import replace
from upath import UPath

from afra.data.digests import TableDigests, write_digests
from afra.data.sequences.generate import generate
from afra.evaluation.final_export import final_export
from afra.models.training.scheduled import train_model
from afra.pipeline import refresh
from afra.pipeline.rollback import roll_back
from afra.schemas.config_file import load_config
from afra.schemas.dataset import Dataset
from afra.schemas.model_card import read_card
from afra.serving.release import Rules, export_for_serving, export_version
from afra.storage.output import Output
from afra.storage.registry import keep_evaluated, push, read_origin, served, write_origin
from tests.pipeline.harness import recommended, write_items, write_shop


def train(config, folder):
    generate(config, dataset := Dataset(UPath(folder / "examples")))
    write_digests(dataset, TableDigests(folder.name, ""))
    train_model(config, "near", dataset, Output.at(folder), UPath(folder / "model"))
    return dataset, UPath(folder / "model")


def exported(config, folder):
    dataset, model = train(config, folder)
    export_for_serving(model, dataset.catalogue, Rules(config.recommend), model)
    return model


def release(output, model):
    keep_evaluated(output, "near", model, "NDCG@10", 0.5)
    return push(output, "near", model)


def test_a_catch_up_that_does_harm_is_left_out(tmp_path, caplog):
    config = load_config(write_shop(tmp_path / "shop"))
    dataset, evaluated = train(config, tmp_path / "sound")
    export_version(evaluated, dataset.catalogue.trained(), Rules(config.recommend), evaluated)
    for file in (tmp_path / "shop" / "events").iterdir():
        events = pq.read_table(file)
        pq.write_table(events.set_column(1, "item_id", [np.random.default_rng(0).permutation(events["item_id"])]), file)
    _, harmed = train(config, tmp_path / "harmed")

    final_export(config, dataset, evaluated, harmed, UPath(tmp_path / "pushed"))
    assert "goes without its catch-up" in caplog.text
    assert set(recommended(tmp_path / "pushed", item_id=["7"], k=2)) == {"6", "8"}


def test_a_refresh_starts_again_when_another_machine_pushes_meanwhile(tmp_path, monkeypatch):
    config, output = load_config(write_shop(tmp_path / "shop")), Output.at(tmp_path / "out")
    release(output, model := exported(config, tmp_path / "first"))
    write_origin(model, replace(read_origin(model), training="newer", export="newer"))
    monkeypatch.setattr(refresh, "check_answers", lambda *_: release(output, model))

    write_items(tmp_path / "shop", sold_out={8})
    version = refresh.refresh_served(config, output.folder)["near"]
    assert version == served(output, "near") and read_origin(version).training == "newer"
    assert "8" not in recommended(version, item_id=["7"])


def test_a_rollback_to_a_training_on_other_columns_still_takes_todays_stock(tmp_path):
    file, output = write_shop(tmp_path / "shop"), Output.at(tmp_path / "out")
    release(output, exported(load_config(file), tmp_path / "first"))
    write_items(tmp_path / "shop", sold_out={8})
    for day in (tmp_path / "shop" / "events").iterdir():
        events = pq.read_table(day)
        pq.write_table(events.append_column("country", [["DE"] * len(events)]), day)
    release(output, exported(load_config(file, ["events.context=[country]"]), tmp_path / "second"))

    version = roll_back(output.folder)
    assert read_card(version).context == []
    assert {"6", "8"} & set(recommended(version, item_id=["7"])) == {"6"}
