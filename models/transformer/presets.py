"""Each kind is a preset of the transformer's settings. The config's options override it."""

from collections.abc import Callable

from msgspec.structs import asdict, replace

from afra.models.learner import Runtime, Task
from afra.models.transformer.batches import shares_negatives
from afra.models.transformer.rules import default_settings
from afra.schemas.config.models import TransformerSettings
from afra.schemas.errors import InputError

MAX_FULL_SOFTMAX_ITEMS = 250_000
LISTED_NEGATIVES = 100

# The paper gives a rate of 0.01 and no optimiser. Under Adam, that rate collapses the model to popularity.
_PAPER_SIZES = TransformerSettings(
    width=128, heads=8, hidden=8, length=100, dropout=0.1, learning_rate=0.001, sequences_per_step=64, epochs=10
)
_AFRA_PAPER = replace(
    _PAPER_SIZES, items="concatenated", action_embedding=True, time="days", context="prefix", skip_unavailable=True
)

PRESETS: dict[str, Callable[[Task, Runtime], TransformerSettings]] = {
    "afra": default_settings,
    "afra_paper": lambda *_: _AFRA_PAPER,
    "sasrec": lambda *_: replace(_PAPER_SIZES, loss="bce", negatives=1),
    "mars": lambda *_: TransformerSettings(loss="bce", negatives=16, overlap=8),
}


def choose_settings(task: Task, runtime: Runtime) -> TransformerSettings:
    fields = TransformerSettings.__struct_fields__
    given = {name: value for name, value in asdict(task.options).items() if name in fields and value is not None}
    preset = PRESETS[task.options.kind](task, runtime)
    settings = replace(preset, **given)
    if preset.loss == "softmax" and "loss" not in given and given.keys() & {"negatives", "negatives_from"}:
        settings = replace(settings, loss="sampled_softmax")
    if shares_negatives(preset) and not shares_negatives(settings):
        # Thousands of negatives are cheap only when they are shared, and only a softmax corrects for popularity.
        source = preset.negatives_from if settings.loss == "sampled_softmax" else "uniform"
        settings = replace(settings, **{"negatives": LISTED_NEGATIVES, "negatives_from": source, **given})
    if settings.loss == "softmax" and given.keys() & {"negatives", "negatives_from"}:
        raise InputError("`loss: softmax` scores every item, so it takes neither `negatives` nor `negatives_from`")
    if settings.loss == "softmax" and len(task.catalogue.target) > MAX_FULL_SOFTMAX_ITEMS:
        raise InputError(f"a full softmax takes at most {MAX_FULL_SOFTMAX_ITEMS:,} items; set `loss: sampled_softmax`")
    return replace(settings, overlap=min(settings.overlap, settings.length // 2))
