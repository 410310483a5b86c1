"""Fills the templates."""

from datetime import datetime, timezone
from itertools import cycle
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from afra.evaluation.accumulator import Sample
from afra.evaluation.diagnostics.study import Study
from afra.evaluation.list_properties import run_column
from afra.evaluation.report import charts, panels
from afra.schemas.config.root import Config
from afra.schemas.dataset import Dataset
from afra.schemas.metrics import CUTOFFS, GATE_METRIC, Metrics
from afra.schemas.model_card import ModelCard
from afra.schemas.summary import read_summary


def render_report(
    config: Config,
    dataset: Dataset,
    metrics: Metrics,
    cards: dict[str, ModelCard],
    samples: list[Sample],
    study: Study | None,
) -> str:
    models, summary = metrics.models, read_summary(dataset)
    first, *others = models
    popularity = next(name for name, model in models.items() if model.kind == "popularity")
    colours = cycle(charts.PALETTE)
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"f": format, "date": _date, "duration": _duration}
    with charts.chart_style():
        return environment.get_template("report.html").render(
            config=config,
            metrics=metrics,
            models=models,
            cards=cards,
            summary=summary,
            first=first,
            rival=max(others, key=lambda name: models[name].realtime["all"][GATE_METRIC], default=None),
            behind=[segment for segment, lead in models[first].lead_over.get(popularity, {}).items() if lead.high < 0],
            colour={name: charts.GREY if models[name].kind == "popularity" else next(colours) for name in models},
            gate_metric=GATE_METRIC,
            cutoffs=CUTOFFS,
            run_column=run_column(config),
            charts=charts,
            study=study,
            maps=[panels.map_panel(study.points, attribute) for attribute in study.attributes] if study else [],
            customers=[panels.customer(sample, dataset.catalogue, list(models)) for sample in samples],
        )


def _date(seconds: int) -> str:
    moment = datetime.fromtimestamp(seconds, timezone.utc)
    return f"{moment.day} {moment:%b %Y}"


def _duration(seconds: float) -> str:
    return "< 1 s" if seconds < 1 else f"{seconds:.0f} s" if seconds < 180 else f"{seconds / 60:.0f} min"
