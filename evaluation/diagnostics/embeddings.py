"""The item embeddings that a transformer's export carries."""

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from afra.schemas.errors import InputError
from afra.schemas.model_card import EMBEDDINGS, newest_version, read_card


def read_embeddings(model: UPath) -> pa.Table:
    """`id` and `embedding`, from a SavedModel or the newest in a folder of versions."""
    model = newest_version(model) or model
    card = read_card(model)
    if not (model / EMBEDDINGS).exists():
        raise InputError(f"{model} is of the kind `{card.kind}`; only the transformer kinds have item embeddings")
    with (model / EMBEDDINGS).open("rb") as file:
        return pq.read_table(file)
