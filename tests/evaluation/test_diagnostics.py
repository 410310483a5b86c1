import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import silhouette_score

from afra.cli.embeddings import embeddings
from afra.evaluation.diagnostics.discount import fit_discount
from afra.evaluation.diagnostics.linear_probe import probe_codes, probe_numbers
from afra.evaluation.diagnostics.pair_cosines import compare_pairs
from afra.evaluation.diagnostics.study import study_embeddings
from afra.schemas.config.evaluation import Positions
from afra.schemas.errors import InputError
from afra.schemas.model_card import EMBEDDINGS
from tests.evaluation.shop import COUNT, OUTFITS, TEST_DAY, popular, shop_events


def fitted(tmp_path, columns, **options):
    pd.DataFrame(columns).to_csv(tmp_path / "positions.csv", index=False)
    return fit_discount(Positions(path=str(tmp_path / "positions.csv"), **options))


@pytest.mark.parametrize(("exponent", "first"), [(1.02, 1), (0.4, 0)])
def test_a_planted_exponent_is_recovered_from_impressions(tmp_path, exponent, first):
    random = np.random.default_rng(0)
    position = random.integers(1, 41, 150_000)
    ordered = random.random(len(position)) < 0.2 * position**-exponent
    discount = fitted(tmp_path, {"position": position - 1 + first, "ordered": ordered.astype(int)})
    assert exponent - 0.1 < discount.exponent.low < exponent < discount.exponent.high < exponent + 0.1
    assert discount.first_rate == pytest.approx(0.2, rel=0.1)


def test_positions_without_an_order_do_not_flatten_the_fit(tmp_path):
    position = np.arange(1, 301)
    orders = np.random.default_rng(0).poisson(500 * position**-1.5)
    discount = fitted(tmp_path, {"position": position, "n": 9000, "orders": orders}, outcome="orders", shown="n")
    assert (orders == 0).mean() > 0.4
    assert 1.4 < discount.exponent.low < 1.5 < discount.exponent.high < 1.6


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"position": [1, 2, 3], "ordered": [0, 0, 0]}, "outcomes at two"),
        ({"position": [1, 2, -3], "ordered": [1, 1, 0]}, "`position`: -3"),
        ({"position": [1, 2, 2.5], "ordered": [1, 1, 0]}, "`position`: 2.5"),
        ({"position": [1, 2, 3], "order": [1, 1, 0]}, "no column `ordered`"),
        ({"position": [], "ordered": []}, "three positions"),
    ],
)
def test_a_bad_table_of_positions_is_named(tmp_path, columns, message):
    with pytest.raises(InputError, match=f"positions.csv.*{message}"):
        fitted(tmp_path, columns)


def test_only_what_the_embeddings_hold_can_be_read():
    random = np.random.default_rng(0)
    style, price = random.integers(4, size=150), random.lognormal(size=150)
    vectors = (
        random.normal(size=(150, 64))
        + random.normal(size=(4, 64))[style]
        + np.log(price)[:, None] * random.normal(size=64)
    )
    assert probe_codes("style", vectors, style).value > 0.95
    assert probe_numbers("price", vectors, price).value > 0.7
    # With 64 dimensions and 150 items, a fit that was scored on its own items would read these too.
    unrelated = probe_codes("colour", vectors, random.integers(4, size=150))
    assert unrelated.value < unrelated.chance + 0.1
    assert probe_numbers("weight", vectors, random.random(150)).value < 0.1


@pytest.mark.parametrize("shared_style", [True, False])
def test_a_style_shared_across_categories_shows_once_their_means_are_removed(shared_style):
    random = np.random.default_rng(0)
    category, style = np.arange(400) % 4, np.arange(400) // 100
    vectors = 4 * np.eye(8)[category] + np.eye(8)[4 + style] + 0.1 * random.normal(size=(400, 8))
    pairs = random.integers(400, size=(4000, 2))
    if shared_style:
        pairs[:, 1] = style[pairs[:, 0]] * 100 + pairs[:, 1] % 100
    found = compare_pairs(vectors, pairs[pairs[:, 0] != pairs[:, 1]], category)
    gaps = {(c.summary.pairs, c.summary.centred): c.summary.together - c.summary.random for c in found}
    expected = {(kind, centred): (1.0 if centred else 0.044) * shared_style for kind, centred in gaps}
    assert len(gaps) == 4
    assert gaps == pytest.approx(expected, abs=0.05, rel=0.15)


def with_embeddings(stage, vectors):
    model = stage.export(popular, "mars")
    table = pa.table({"id": OUTFITS.item_id[::-1].tolist(), "embedding": list(vectors[::-1].astype(np.float32))})
    pq.write_table(table, str(model / EMBEDDINGS))
    return model


def test_a_planted_style_shows_on_the_map_and_in_the_pairs(make_shop, stage):
    random, events = np.random.default_rng(0), shop_events()
    style = np.arange(COUNT) // 24
    taste = events.user_id.str[1:].astype(int) % 2
    events = events.assign(
        entity="outfit", item_id=[f"o{n}" for n in 24 * taste + random.integers(24, size=len(events))]
    )
    shop = make_shop(events, OUTFITS.assign(creator=[f"s{n}" for n in style]))
    model = with_embeddings(stage, 6 * np.eye(8)[style] + random.normal(size=(COUNT, 8)))
    study = study_embeddings("mars", model, shop.dataset, "category")
    attributes = {attribute.probe.column: attribute for attribute in study.attributes}
    assert attributes["creator"].probe.value == 1
    assert attributes["category"].probe.value < 0.75
    assert attributes["popularity"].values.sum() == (events.timestamp < TEST_DAY).sum()
    assert silhouette_score(study.points, attributes["creator"].values) > 0.6
    assert [c.summary.together > c.summary.random + 0.3 for c in study.cosines] == [True] * 4


def test_embeddings_that_are_not_finite_are_not_studied(shop, stage):
    assert study_embeddings("mars", with_embeddings(stage, np.full((COUNT, 8), np.nan)), shop.dataset, None) is None


def test_embeddings_are_exported_with_their_ids(stage, tmp_path):
    vectors, output = np.arange(COUNT * 2.0).reshape(COUNT, 2), str(tmp_path / "new" / "vectors.parquet")
    model = with_embeddings(stage, vectors)
    embeddings(str(model), output)
    assert pd.read_parquet(output).set_index("id").embedding["o3"].tolist() == [6, 7]
    with pytest.raises(InputError, match="exists"):
        embeddings(str(model), output)
    with pytest.raises(InputError, match="kind `ltr`"):
        embeddings(str(stage.export(popular, "ltr")), output)
