"""metrics.json: how each model did on the test cases, and what the gate made of it."""

from msgspec import Struct
from upath import UPath

from afra.schemas.files import read_json

METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"
MODES = ("realtime", "batch")
SEGMENTS = ("all", "new", "new_to_target", "returning", "first_event")
CUTOFFS = (5, 10, 15, 30)
LIST_LENGTH = CUTOFFS[-1]
GATE_METRIC = "ndcg@10"

# By segment, then `cases` and each metric. A segment without cases holds only `cases`.
Figures = dict[str, dict[str, int | float]]
Interval = tuple[float, float]


class Estimate(Struct):
    value: float
    low: float
    high: float


class Comparison(Struct, kw_only=True):
    """Real-time NDCG@10 of a model and of the served version's twin, on the cases that neither has learned from."""

    cases: int
    model: float
    served: float
    difference: Estimate  # with a 99% interval


class Lists(Struct, frozen=True, kw_only=True):
    """Properties of the real-time lists. None where the log cannot tell."""

    freshness: float | None = None  # mean age in days
    longest_run: float | None = None
    temporal_diversity: float | None = None
    coverage: float | None = None


class ModelMetrics(Struct, kw_only=True):
    kind: str
    blessed: bool
    reason: str
    train_seconds: float
    realtime: Figures
    batch: Figures  # empty for a log without times
    lists: Lists = Lists()
    intervals: dict[str, dict[str, dict[str, Interval]]] = {}  # 95%, by mode, segment and metric
    lead_over: dict[str, dict[str, Estimate]] = {}  # in real-time NDCG@10, by other model and segment; paired, 95%
    against_served: dict[str, Comparison] = {}  # by segment
    share_at_rank: list[float] = []  # of the real-time cases, from rank 1


class Discount(Struct, kw_only=True):
    """The outcome rate at position p is `first_rate * p ** -exponent`."""

    exponent: Estimate
    first_rate: float
    positions: list[int]
    rates: list[float]


class Readability(Struct, kw_only=True):
    """How well a column can be predicted from the embeddings of items that the predictor has not seen."""

    column: str
    measure: str
    value: float
    chance: float


class Similarity(Struct, kw_only=True):
    """Mean cosine of pairs that one customer browsed together, and of random pairs."""

    pairs: str  # all, within or across
    centred: bool  # with each category's mean taken out
    count: int
    together: float
    random: float


class EmbeddingFigures(Struct, kw_only=True):
    model: str
    readability: list[Readability]
    similarity: list[Similarity]


class Metrics(Struct, kw_only=True):
    models: dict[str, ModelMetrics]  # the first is the one that the run is judged by
    users: int = 0  # who have a case
    unavailable_cases: int = 0  # left out, since their item cannot be recommended now
    test_period: tuple[int, int] | None = None  # the times of the first and the last case
    position_discount: Discount | None = None
    embeddings: EmbeddingFigures | None = None


def read_metrics(folder: UPath) -> Metrics:
    return read_json(folder / METRICS_FILE, Metrics)
