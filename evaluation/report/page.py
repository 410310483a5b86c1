"""Fills the templates."""

from collections.abc import Iterable
from datetime import datetime, timezone
from functools import cache
from itertools import cycle, product
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from markupsafe import Markup

from afra.evaluation.diagnostics.study import EmbeddingStudy
from afra.evaluation.gate import standing
from afra.evaluation.list_properties import run_column
from afra.evaluation.report import charts
from afra.evaluation.report.customers import describe_customer
from afra.evaluation.report.maps import colour_map
from afra.evaluation.sample_customers import SampleCustomer
from afra.schemas.config.root import Config
from afra.schemas.dataset import Dataset
from afra.schemas.kinds import BASELINES
from afra.schemas.metrics import CUTOFFS, GATE_METRIC, Metrics, ModelMetrics
from afra.schemas.model_card import ModelCard
from afra.schemas.sequences import DAY
from afra.schemas.summary import read_summary


def render_report(
    config: Config,
    dataset: Dataset,
    metrics: Metrics,
    cards: dict[str, ModelCard],
    samples: list[SampleCustomer],
    study: EmbeddingStudy | None,
) -> str:
    models, summary = metrics.models, read_summary(dataset)
    first, *others = models
    popularity = next(name for name, model in models.items() if model.kind == "popularity")
    featured = [name for name, model in models.items() if model.kind not in BASELINES]
    featured = list(dict.fromkeys(filter(None, [first, *featured, models[first].best_baseline])))
    colours, greys = cycle(charts.PALETTE), cycle(charts.GREYS)
    with charts.chart_style():
        return _template().render(
            config=config,
            metrics=metrics,
            models=models,
            cards=cards,
            summary=summary,
            first=first,
            runner_up=max(others, key=lambda name: models[name].realtime["all"][GATE_METRIC], default=None),
            behind=[segment for segment, lead in models[first].lead_over.get(popularity, {}).items() if lead.high < 0],
            standing=standing(metrics, first),
            featured=featured,
            baselines=BASELINES,
            colour={name: next(greys if model.kind in BASELINES else colours) for name, model in models.items()},
            gate_metric=GATE_METRIC,
            cutoffs=CUTOFFS,
            run_column=run_column(config),
            charts=charts,
            study=study,
            maps=[colour_map(study.points, attribute) for attribute in study.attributes] if study else [],
            customers=[describe_customer(sample, dataset.catalogue, list(models)) for sample in samples],
        )


@cache
def _template() -> Template:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "f": format,
        "date": _date,
        "moment": _moment,
        "duration": _duration,
        "prose": _prose,
        "top": _top,
    }
    return environment.get_template("report.html")


def _date(seconds: int) -> str:
    moment = datetime.fromtimestamp(seconds, timezone.utc)
    return f"{moment.day} {moment:%b %Y}"


def _moment(seconds: int) -> str:
    """With the time of day, unless the log has only dates."""
    return _date(seconds) + (f"{datetime.fromtimestamp(seconds, timezone.utc):, %H:%M}" if seconds % DAY else "")


def _prose(sentence: str) -> Markup:
    """A message of the command line, with what it has in backticks set as code."""
    parts = sentence.split("`")
    return Markup().join(Markup("<code>{}</code>").format(part) if at % 2 else part for at, part in enumerate(parts))


def _top(models: dict[str, ModelMetrics], tables: Iterable[str], rows: Iterable[str]) -> float:
    """The highest bound of NDCG@10 in these tables and rows of the intervals, to which their bars are scaled."""
    cells = product(models.values(), tables, rows)
    return max(model.intervals[table][row][GATE_METRIC][1] for model, table, row in cells)


def _duration(seconds: float) -> str:
    return "< 1 s" if seconds < 1 else f"{seconds:.0f} s" if seconds < 180 else f"{seconds / 60:.0f} min"
