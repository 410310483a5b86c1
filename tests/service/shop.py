"""A run's output made by hand: the echo model, and a log of two customers and a visitor."""

import pyarrow as pa
from msgspec.structs import replace
from upath import UPath

from afra.schemas.dataset import Dataset
from afra.schemas.model_card import read_card, write_card
from afra.schemas.request import REQUEST_FIELDS, Signature
from afra.schemas.sequences import Sequences
from afra.storage.logs import keep_log
from afra.storage.output import Output
from tests import builders
from tests.serving.echo_model import export_echo

T = builders.START + 1_000
IDS = ["a", "b", "c", "gone"]
ACTIONS = ["click", "buy", "return"]
LOG = {"ann": [(T, "a"), (T + 10, "b")], "bob": [(T + 20, "c")], "session:old": [(T + 30, "a")]}


def catalogue(sold_out=("gone",), timed=True):
    products = builders.items(
        "product",
        IDS,
        categorical={"brand": ["acme", "acme", "zeta", "zeta"]},
        available=[item not in sold_out for item in IDS],
    )
    articles = builders.items("article", ["news"])
    context = {"country": ["DE"]}
    return builders.catalogue(
        products, articles, actions=ACTIONS, context=context, timed=timed, negative_actions=("return",)
    )


def export(folder):
    folder = export_echo(folder, entities=("product", "article"))
    signature = Signature(fields=tuple(REQUEST_FIELDS), carousels={"typo": {"filter": ["brand=akme"]}})
    write_card(folder, replace(read_card(folder), signature=signature, learned_until=T, evaluated_version=T + 100))
    set_stock(folder, ["gone"])


def set_stock(version, sold_out):
    Dataset(UPath(version) / "assets.extra").write_catalogue(catalogue(sold_out))


def write_log(output, log, timed=True):
    """`log` gives each user's clicks as (time, item id)."""
    times, items = zip(*(event for events in log.values() for event in events), strict=True)
    block = builders.sequences(
        list(map(len, log.values())), list(map(IDS.index, items)), time=times, action=0, context=[0] * len(times)
    )
    block = Sequences(**vars(block) | {"users": pa.array(list(log))})
    keep_log(Output.at(output), builders.write_dataset(output / "built", catalogue(timed=timed), block), repr(log))


def click(user, item, time=None, **more):
    return {"user_id": user, "item_id": item, "timestamp": time, "action": "click", **more}
