"""Training resumes from the checkpoint of the same work, and from no other."""

import signal

from tests.pipeline.harness import afra, card, versions, write_day, write_shop

EXPORT = r"Trainer-afra/model/.*afra\.json"
RESUMED = "resuming from its checkpoint"


def test_a_killed_training_resumes_and_the_next_day_starts_warm(tmp_path):
    shop, out = tmp_path / "shop", tmp_path / "out"
    small = {"max_steps": 60, "width": 16, "layers": 1, "length": 8, "learning_rate": 0.02, "warm_start": True}
    small |= {"live": False, "transitions": False, "own_items": False}
    run = ("run", write_shop(shop, models={"afra": small}), "--output", out)
    assert RESUMED not in afra(*run, kill_at=EXPORT).expect(-signal.SIGKILL).err
    assert RESUMED in afra(*run).expect(0).err
    assert list((out / "tensorboard" / "afra").glob("*/events.out.tfevents.*"))
    assert not list((out / "pipeline" / "checkpoints").glob("*/*"))

    write_day(shop, 3)
    afra(*run, kill_at=EXPORT).expect(-signal.SIGKILL)
    write_day(shop, 4)
    assert RESUMED not in afra(*run).expect(0).err
    assert [card(version)["training"]["warm_started"] for version in versions(out, "afra")] == [False, True]
