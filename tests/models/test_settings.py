"""What the rules and the options choose."""

from dataclasses import replace

import numpy as np
import pytest

from afra.models.features.interaction_stats import InteractionStats
from afra.models.learner import Runtime, Task
from afra.models.transformer.batches import shares_negatives
from afra.models.transformer.item_embedding import TiedEmbedding
from afra.models.transformer.presets import choose_settings
from afra.schemas.errors import InputError
from tests.builders import catalogue, config_for, items, sequences
from tests.models.test_parts import task_and_log


def chosen(options=None, *, count=200, per_item=500, history=4, basket_size=1.0, runtime=None, **recommend):
    shop = catalogue(
        items("item", list(map(str, range(count))), categorical={"category": ["x"] * count}), baskets=basket_size > 1
    )
    counts = np.append(0, np.full(count, per_item))
    stats = InteractionStats(counts, counts, counts, 0 * counts, 0 * counts, 1, 1, 0, history, 2.0, basket_size)
    config = config_for(shop, {"m": {"kind": "afra", **(options or {})}}, **recommend)
    return choose_settings(Task(shop, config.recommend, config.models["m"], stats), runtime or Runtime())


def test_the_defaults_rules_as_the_manual_gives_them():
    small, long = chosen(), chosen(count=3_000, per_item=300, history=100, seen="drop")
    assert (small.width, small.layers, small.length, small.loss) == (64, 2, 32, "softmax")
    assert (small.repeats, small.own_items, small.skip_seen, small.co_occurrence) == (True, True, False, False)
    assert (long.width, long.layers, long.length) == (128, 3, 128)
    assert (long.repeats, long.own_items, long.skip_seen) == (False, False, True)
    hurried = chosen({"max_seconds": 20}, count=3_000, per_item=300, history=100)
    assert (hurried.width, hurried.layers, hurried.length, hurried.transitions) == (64, 2, 64, False)
    thin = chosen(count=40_000, per_item=15, basket_size=9)
    assert (thin.loss, thin.baskets, thin.co_occurrence) == ("sampled_softmax", True, True)
    on_gpu = chosen(count=3_000, per_item=300, runtime=Runtime(compiled=True))
    assert (on_gpu.targets_per_step, on_gpu.learning_rate) == (4 * long.targets_per_step, 2 * long.learning_rate)


@pytest.mark.parametrize(
    ("options", "loss", "negatives", "shared"),
    [
        ({"hard_negatives": 10}, "softmax", None, True),
        ({"hard_negatives": 10, "loss": "sampled_softmax"}, "sampled_softmax", None, True),
        ({"negatives_from": "category"}, "sampled_softmax", 100, False),
        ({"loss": "bpr"}, "bpr", 100, False),
        ({"loss": "bce", "negatives": 7}, "bce", 7, False),
        ({"kind": "sasrec", "loss": "bce"}, "bce", 1, False),
        ({"kind": "mars", "loss": "bce"}, "bce", 16, False),
    ],
)
def test_thousands_of_negatives_are_never_gathered_for_each_target(options, loss, negatives, shared):
    settings = chosen(options)
    assert (settings.loss, shares_negatives(settings)) == (loss, shared)
    assert shared or settings.negatives == negatives


def test_naming_a_kinds_own_default_changes_nothing():
    assert chosen({"kind": "sasrec", "loss": "bce"}) == chosen({"kind": "sasrec"})


def test_an_option_that_cannot_apply_is_refused():
    with pytest.raises(InputError, match="neither `negatives`"):
        chosen({"loss": "softmax", "negatives": 50})


@pytest.mark.parametrize("kind", ["afra", "mars"])
def test_the_category_is_a_part_of_the_embedding_if_asked(kind):
    shop = catalogue(items("item", list("abcd"), categorical={"category": list("xxyz")}))
    task, _ = task_and_log(shop, sequences([4], [0, 1, 2, 3]))
    task = replace(task, recommend=config_for(shop, {kind: {}}).recommend)
    sizes = [
        len(TiedEmbedding(chosen({"kind": kind, "category_embedding": wanted}), task, None, False).outputs.keys)
        for wanted in (False, True)
    ]
    assert sizes == [4, 4 + 3]
