import msgspec
import numpy as np
import pytest
from typer import Typer
from typer.testing import CliRunner
from upath import UPath

from afra.cli.average import average
from afra.evaluation import list_properties, statistics
from afra.evaluation.accumulator import MISS, count_ranks, ranks_of
from afra.evaluation.evidence import compare
from afra.evaluation.gate import Evidence, ServedEvidence, decide
from afra.schemas.errors import InputError
from afra.schemas.files import write_json
from afra.schemas.metrics import CUTOFFS, SEGMENTS, ListProperties, Metrics, ModelMetrics


def counted(ranks, users):
    """[columns of ranks, groups, ranks]"""
    return count_ranks(ranks, np.ones((len(ranks), len(SEGMENTS)), bool), users)[:, 0]


def passes(ranks, tolerance):
    """With a user for each case, and the served version's ranks in the second column."""
    comparison = compare(statistics.ndcg_sums(counted(ranks, np.arange(len(ranks)))), 0, "all")
    served = ServedEvidence(1, "afra", comparisons={"all": comparison})
    return decide(Evidence("afra", "NDCG@10", 0.2, 0.1, served=served), tolerance).blessed


def test_metrics_agree_with_tf_ranking():
    from tensorflow_ranking.python.keras import metrics as tfr

    random = np.random.default_rng(0)
    scores, items = random.normal(size=(200, 60)).astype(np.float32), random.integers(60, size=200)
    ranks = ranks_of(items, np.argsort(-scores)[:, None, :30])
    ours = statistics.means(counted(ranks, np.arange(200))[0], statistics.gains(exponent=1.3))
    theirs = {
        "recall": tfr.RecallMetric,
        "precision": tfr.PrecisionMetric,
        "hitrate": tfr.HitsMetric,
        "ndcg": tfr.NDCGMetric,
        "map": tfr.MeanAveragePrecisionMetric,
        "mrr": tfr.MRRMetric,
        "fitted_ndcg": lambda topn: tfr.NDCGMetric(topn=topn, rank_discount_fn=lambda rank: rank**-1.3),
    }
    labels = np.eye(60, dtype=np.float32)[items]
    expected = {f"{name}@{k}": float(make(topn=k)(labels, scores)) for name, make in theirs.items() for k in CUTOFFS}
    assert ours == pytest.approx(expected, abs=1e-6)


def test_intervals_follow_users_and_not_cases():
    hit = np.arange(400) % 2 == 0
    ranks, users = np.where(hit, 0, MISS)[:, None], np.arange(400)
    margin = 1.96 * 0.5 / 400**0.5
    for copies in (1, 9):
        counts = counted(ranks.repeat(copies, axis=0), users.repeat(copies))[0]
        interval = statistics.intervals(counts, statistics.gains())["recall@5"]
        assert interval == pytest.approx((0.5 - margin, 0.5 + margin), abs=0.006)


def test_pairing_finds_a_gain_that_separate_intervals_hide():
    other = np.where(np.arange(400) % 2 == 0, 0, MISS)
    better = np.where(np.arange(400) < 24, 0, other)
    counts = counted(np.stack([better, other], axis=1), np.arange(400))
    lead = statistics.difference(statistics.ndcg_sums(counts), 0, 1)
    assert lead.value == pytest.approx(12 / 400)
    assert lead.low > 0 and statistics.intervals(counts[0], statistics.gains())["ndcg@10"][0] < 0.5


@pytest.mark.parametrize("users", [1, 3, 10, 200])
def test_an_equally_good_model_is_hardly_ever_refused(users):
    random, refusals = np.random.default_rng(0), 0
    for _ in range(150):
        ranks = np.minimum(random.geometric(0.05, (users, 2)) - 1, MISS)
        refusals += not passes(ranks, tolerance=0.02)
    assert refusals <= 3


def test_a_ruined_model_is_refused_even_by_a_dozen_customers():
    assert not passes(np.stack([np.full(12, MISS), np.arange(12) % 4], axis=1), tolerance=0.02)


def test_a_small_but_certain_loss_is_tolerated_up_to_the_setting():
    served = np.zeros(50_000, int)
    ranks = np.stack([np.where(np.arange(50_000) % 100 == 0, MISS, served), served], axis=1)
    assert [passes(ranks, tolerance) for tolerance in (0.02, 0.0)] == [True, False]


def test_a_run_ends_at_an_item_without_a_value_and_at_the_end_of_the_list():
    codes = np.array([7, 7, 7, -1, -1, -1, 8])
    lists = np.array([[[0, 1, 6, 2]], [[3, 4, 5, 0]], [[6, -1, -1, -1]], [[-1, -1, -1, -1]]])
    assert [list(part) for part in list_properties.longest_runs(lists, codes)] == [[2 + 1 + 1], [3]]


def averaged(tmp_path, days_and_values, *flags):
    for number, (day, value) in enumerate(days_and_values):
        figures = {"all": {"cases": 10**number, **dict.fromkeys(statistics.gains(), value)}, "new": {"cases": 0}}
        model = ModelMetrics(
            kind="afra",
            blessed=True,
            reason="",
            train_seconds=1,
            realtime=figures,
            batch={},
            lists=ListProperties(coverage=1),
        )
        period = (day * 86_400, day * 86_400 + number)
        write_json(UPath(tmp_path) / str(number) / "metrics.json", Metrics(models={"a": model}, test_period=period))
    app = Typer()
    app.command()(average)
    folders = [str(tmp_path / str(number)) for number in range(len(days_and_values))]
    return CliRunner().invoke(app, [*folders, *flags], catch_exceptions=False).stdout


def test_runs_are_averaged_with_equal_weight(tmp_path):
    runs = [(1, 0.1), (2, 0.2), (3, 0.6)]
    assert averaged(tmp_path, runs).count("0.3000") == 4
    model = msgspec.json.decode(averaged(tmp_path, runs, "--json"))["models"]["a"]
    assert model["realtime"]["all"]["ndcg@10"] == pytest.approx({"mean": 0.3, "lowest": 0.1, "highest": 0.6, "runs": 3})
    assert list(model["lists"]) == ["coverage"]
    with pytest.raises(InputError, match="same day"):
        averaged(tmp_path, [(1, 0.1), (1, 0.2)])
