"""The shortlist of a large catalogue, at a small scale, against exact scoring."""

import numpy as np
import pytest
from upath import UPath

from afra.models.baselines import popularity
from afra.models.layers import item_encoder
from afra.models.retrieval import ivf_index as shortlist
from afra.models.transformer import scorer, settings
from afra.serving.client.recommender import Recommender
from afra.serving.graph import serving_graph as graph
from tests.builders import catalogue, config_for, items, sequences, small_shop, write_dataset
from tests.training import refresh, train

ITEMS, GROUPS, USERS = 4_000, 40, 6_000


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Each user keeps to one group of items. Gives the same weights with the shortlist, and without."""
    rng, root = np.random.default_rng(0), UPath(tmp_path_factory.mktemp("large"))
    shop = catalogue(
        items("item", list(map(str, range(ITEMS))), categorical={"group": [f"g{n % GROUPS}" for n in range(ITEMS)]})
    )
    clicked = np.repeat(rng.integers(0, GROUPS, USERS), 4) + GROUPS * rng.integers(0, ITEMS // GROUPS, 4 * USERS)
    dataset = write_dataset(root / "data", shop, sequences([4] * USERS, clicked))
    config = config_for(shop, {"m": {"kind": "afra", "width": 32, "layers": 1, "length": 4, "max_steps": 100}})
    small = {
        (graph, "LARGE_CATALOGUE"): 1_000,
        (scorer, "LARGE_CATALOGUE"): 1_000,
        (settings, "FULL_SOFTMAX_ITEMS"): 1_000,
        (settings, "SHARED_NEGATIVES"): 512,
        (shortlist, "ALWAYS"): 100,
        (shortlist, "PROBED"): 400,
        (shortlist, "KEPT"): 120,
        (shortlist, "CLUSTER_SIZE"): 32,
        (item_encoder, "DENSE_TOKENS"): 1_000,
    }
    with pytest.MonkeyPatch.context() as patch:
        for (module, name), value in small.items():
            patch.setattr(module, name, value)
        assert train(config, "m", dataset, root / "short").settings["loss"] == "sampled_softmax"
    refresh(config, "m", dataset, root / "short", root / "exact")
    return [Recommender(root / name) for name in ("short", "exact")]


def ids(model, requests):
    return [[item for item, _ in found] for found in model.recommend(requests)]


def test_the_shortlist_holds_nearly_all_of_the_exact_top(models):
    requests = [{"item_id": [str(n), str(n + GROUPS)]} for n in range(GROUPS)]
    short, exact = (ids(model, requests) for model in models)
    assert np.mean([[int(item) % GROUPS == n for item in found] for n, found in enumerate(exact)]) > 0.9
    assert np.mean([len(set(ours) & set(theirs)) / 30 for ours, theirs in zip(short, exact, strict=True)]) >= 0.95


def test_what_the_shortlist_cannot_answer_is_scored_exactly(models):
    asks = [{"k": 1000}, {"filter": ["group=g7"], "k": 5}, {"similar_to": "9"}, {"candidates": ["3", "77"]}]
    short, exact = (ids(model, [{"item_id": ["1"], **ask} for ask in asks]) for model in models)
    assert [len(found) for found in short] == [1000, 5, 30, 2]
    assert [found[:30] for found in short] == [found[:30] for found in exact]


@pytest.mark.parametrize("kind", ["popularity", "item_knn", "content_knn"])
def test_the_counting_kinds_shortlist_gives_the_exact_list(tmp_path, monkeypatch, kind):
    dataset, root = write_dataset(tmp_path / "data", *small_shop()), UPath(tmp_path)
    config = config_for(dataset.catalogue, {kind: {}})
    train(config, kind, dataset, root / "exact")
    for module, name, value in (
        (graph, "LARGE_CATALOGUE", 9),
        (popularity, "LARGE_CATALOGUE", 9),
        (popularity, "SHORTLISTED", 6),
    ):
        monkeypatch.setattr(module, name, value)
    train(config, kind, dataset, root / "short")
    asks = [
        {"k": 4},
        {"k": 20},
        *({"item_id": [f"o{n}", f"a{n}"], "entity": ["outfit", "article"], "k": 4} for n in range(4)),
    ]
    short, exact = (Recommender(root / name) for name in ("short", "exact"))
    assert ids(short, asks) == ids(exact, asks)
    assert (short.recommend(asks[:1])[0][0][1] > exact.recommend(asks[:1])[0][0][1] + 0.01) or kind == "content_knn"
