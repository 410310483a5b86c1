"""The report's charts, as data URLs. The shop's own text never enters one: the page writes it, in any script."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import DateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from afra.evaluation.diagnostics.pair_cosines import Cosines
from afra.schemas.metrics import Discount, RunSummary
from afra.schemas.model_card import CurvePoint
from afra.schemas.sequences import DAY
from afra.schemas.summary import Summary

PALETTE = ("#2f5fd0", "#e08a1e", "#14967f", "#b8489b", "#6b4fc8", "#8a6b3d", "#3aa6d8", "#d2483f")
GREY, GAIN, LOSS, _TEXT = "#b4bbc7", "#1f8a5b", "#c93c37", "#5d6675"
GREYS = (GREY, "#8d97a8", "#667184", "#465063")  # for the baselines
_STYLE = {
    "font.size": 9,
    "font.sans-serif": ["Helvetica Neue", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.parse_math": False,
    "text.color": _TEXT,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": _TEXT,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebf0",
    "xtick.color": GREY,
    "xtick.labelcolor": _TEXT,
    "ytick.labelcolor": _TEXT,
    "ytick.left": False,
}


@contextmanager
def chart_style() -> Iterator[None]:
    """Charts are drawn inside this, whatever the user's own matplotlibrc says."""
    with mpl.rc_context({**mpl.rcParamsDefault, "backend": "agg", **_STYLE}):
        yield


def learning_curve(curve: list[CurvePoint], colour: str) -> str:
    checked = [(point.step, point.validation) for point in curve if point.validation is not None]
    lines = [("Validation NDCG", checked, colour)] if checked else []
    lines.append(("Training loss", [(point.step, point.loss) for point in curve], _TEXT))
    for axes, (title, points, shade) in zip(_axes(3.2, 2.7, len(lines)).figure.axes, lines, strict=True):
        axes.plot(*zip(*points, strict=True), color=shade, marker="o", markersize=3)
        axes.set_title(title, loc="left", fontsize=9)
    axes.set(xlabel="Step", xlim=(0, 1.05 * curve[-1].step + 1))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return _url(axes)


def gains_by_rank(shares: list[float], others: list[float], wide: bool) -> str:
    axes = _axes(10.2, 1.9) if wide else _axes(4.9, 2.3)
    gain = 100 * (np.array(shares) - others)
    axes.bar(np.arange(1, len(gain) + 1), gain, color=np.where(gain >= 0, GAIN, LOSS))
    axes.set(xlabel="Position in the list", ylabel="Hits per 100 cases", xticks=[1, *range(5, len(gain) + 1, 5)])
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:+.3g}" if abs(value) > 1e-9 else "0"))
    return _url(axes)


def trend(runs: list[RunSummary], colour: str) -> str:
    axes, order = _axes(10.2, 2.1), np.arange(len(runs))
    baselines = np.array([run.baseline_ndcg for run in runs], float)
    axes.plot(order, baselines, color=GREYS[1], marker="o", markersize=3, label="Best baseline")
    axes.plot(order, [run.ndcg for run in runs], color=colour, marker="o", markersize=3, label="First model")
    if refused := [(at, run.ndcg) for at, run in enumerate(runs) if not run.blessed]:
        axes.plot(*zip(*refused, strict=True), "x", color=LOSS, markersize=8, label="Refused")
    ticks = np.unique(np.linspace(0, len(runs) - 1, 8).astype(int))
    ends = [runs[at].tested_until for at in ticks]
    labels = [
        f"run {at + 1}" if end is None else np.datetime64(end // DAY, "D") for at, end in zip(ticks, ends, strict=True)
    ]
    axes.set_xticks(ticks, labels)
    axes.set(ylabel="NDCG@10", ylim=(0, None))
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return _url(axes)


def position_discount(discount: Discount) -> str:
    axes, positions, rates = _axes(4.9, 2.3), np.array(discount.positions, float), np.array(discount.rates)
    axes.loglog(positions, discount.first_rate * positions**-discount.exponent.value, color=PALETTE[0], label="Fitted")
    usual = discount.first_rate / np.log2(positions + 1)
    axes.plot(positions, usual, color=GREY, linestyle="--", label="What NDCG assumes")
    axes.plot(positions[rates > 0], rates[rates > 0], "o", color=_TEXT, markersize=3, label="Observed")
    axes.set(xlabel="Position in the list", ylabel="Order rate")
    for axis, label in ((axes.xaxis, "{:g}".format), (axes.yaxis, lambda rate: f"{100 * rate:g}%")):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(FuncFormatter(lambda value, _, label=label: label(value)))
        axis.set_minor_formatter(NullFormatter())
    axes.legend(frameon=False)
    return _url(axes)


def cosine_histogram(cosines: Cosines) -> str:
    axes, bins = _axes(2.4, 1.3), np.linspace(-1, 1, 41)
    random, together = (np.histogram(v.clip(-1, 1), bins)[0] / len(v) for v in (cosines.random, cosines.together))
    axes.stairs(random, bins, color=GREY, fill=True)
    axes.stairs(together, bins, color=PALETTE[0], linewidth=1.3)
    axes.set(xticks=[-1, 0, 1], yticks=[], xlim=(-1, 1))
    return _url(axes)


def item_map(points: np.ndarray, colours: np.ndarray) -> str:
    figure = Figure((2.4, 2.0))
    axes = figure.add_axes((0, 0, 1, 1))
    order = np.random.default_rng(0).permutation(len(points))  # no colour is always on top
    axes.scatter(*points[order].T, c=colours[order], s=np.clip(5000 / len(points), 4, 20), linewidths=0)
    axes.set_axis_off()
    return _url(axes, "png")


def events_per_day(summary: Summary) -> str:
    axes, days = _axes(4.9, 2.0), np.array(list(summary.days), "datetime64[D]")
    tested = days.astype(np.int64) * DAY >= (summary.test_from or np.inf)
    axes.bar(days, list(summary.days.values()), color=np.where(tested, PALETTE[0], GREY))
    axes.set_xticks(np.unique(days[0] + (days[-1] - days[0]) * np.arange(5) // 4))
    axes.xaxis.set_major_formatter(DateFormatter("%d %b" if days[-1] - days[0] < 365 else "%b %Y"))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    return _url(axes)


def _axes(width: float, height: float, rows: int = 1) -> Axes:
    return Figure((width, height), layout="constrained").subplots(rows, sharex=True, squeeze=False)[0, 0]


def _url(axes: Axes, kind: str = "svg") -> str:
    image = io.BytesIO()
    axes.figure.savefig(image, format=kind, dpi=200)
    return f"data:image/{'svg+xml' if kind == 'svg' else kind};base64,{base64.b64encode(image.getvalue()).decode()}"
