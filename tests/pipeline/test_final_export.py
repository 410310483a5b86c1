"""What is pushed is checked after the catch-up."""

import numpy as np
import pyarrow.parquet as pq
from upath import UPath

from afra.data.digests import TableDigests, write_digests
from afra.data.sequences.generate import generate
from afra.evaluation.final_export import final_export
from afra.models.training.scheduled import train_model
from afra.schemas.config_file import load_config
from afra.schemas.dataset import Dataset
from afra.serving.release import Rules, export_version
from afra.storage.output import Output
from tests.pipeline.harness import recommended, write_shop


def test_a_catch_up_that_does_harm_is_left_out(tmp_path, caplog):
    config, folder = load_config(write_shop(tmp_path / "shop")), UPath(tmp_path)

    def trained(name):
        generate(config, dataset := Dataset(folder / f"{name} examples"))
        write_digests(dataset, TableDigests(name, ""))
        train_model(config, "near", dataset, Output.at(tmp_path), folder / name)
        return dataset, folder / name

    dataset, evaluated = trained("sound")
    export_version(evaluated, dataset.catalogue.trained(), Rules(config.recommend), evaluated)
    for file in (tmp_path / "shop" / "events").iterdir():
        events = pq.read_table(file)
        pq.write_table(events.set_column(1, "item_id", [np.random.default_rng(0).permutation(events["item_id"])]), file)
    _, harmed = trained("harmed")

    final_export(config, dataset, evaluated, harmed, folder / "pushed")
    assert "goes without its catch-up" in caplog.text
    assert set(recommended(folder / "pushed", item_id=["7"], k=2)) == {"6", "8"}
