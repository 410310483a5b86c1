"""Small hand-made catalogues and logs, written straight to a dataset folder."""

import numpy as np
import pyarrow as pa
import tensorflow as tf
from upath import UPath

from afra.schemas.catalogue import Catalogue, Items, Vocabulary
from afra.schemas.config_file import parse_config
from afra.schemas.dataset import Dataset
from afra.schemas.sequences import DAY, MISSING, Part, Sequences

START = 19_000 * DAY


def items(name, ids, *, categorical=None, numeric=None, trained=None, member_entity=None, **columns):
    """`categorical` maps a column to one value, or one list of values, per item."""
    types = {"members": pa.list_(pa.int32()), "vector": pa.list_(pa.float32()), "created": pa.int64()}
    table = {"id": pa.array(ids, pa.string())} | {
        key: pa.array(cells, types.get(key)) for key, cells in columns.items()
    }
    for key, cells in (categorical or {}).items():
        lists = [[cell] if isinstance(cell, str) else cell for cell in cells]
        table[f"categorical:{key}"] = pa.array(lists, pa.list_(pa.string()))
    for key, cells in (numeric or {}).items():
        table[f"numeric:{key}"] = pa.array(cells, pa.float32())
    return Items(name, pa.table(table), len(ids) if trained is None else trained, member_entity)


def catalogue(*entities, actions=(), context=None, timed=True, **more):
    context = {column: Vocabulary(tuple(values), len(values)) for column, values in (context or {}).items()}
    return Catalogue(entities, Vocabulary(tuple(actions), len(actions)), context, timed, **more)


def sequences(
    lengths,
    item,
    *,
    entity=0,
    action=MISSING,
    time=None,
    context=None,
    basket=None,
    value=np.nan,
    scripted=False,
    target=None,
    part=Part.TRAIN,
):
    """Arguments are per event, or one value for all. By default events are a minute apart; entity 0 is the target."""
    count = len(item)

    def column(values, dtype):
        return np.broadcast_to(np.asarray(values, dtype), count).copy()

    return Sequences(
        users=pa.array([f"u{user}" for user in range(len(lengths))]),
        lengths=np.asarray(lengths, np.int32),
        entity=column(entity, np.int8),
        item=column(item, np.int32),
        action=column(action, np.int32),
        time=column(START + 60 * np.arange(count) if time is None else time, np.int64),
        context=np.zeros((count, 0), np.int32) if context is None else np.asarray(context, np.int32).reshape(count, -1),
        basket=column(np.arange(count) if basket is None else basket, np.int32),
        value=column(value, np.float32),
        scripted=column(scripted, bool),
        target=column(np.equal(entity, 0) if target is None else target, bool),
        part=column(part, np.int8),
    )


def write_dataset(folder, catalogue, sequences):
    dataset = Dataset(UPath(folder))
    dataset.write_catalogue(catalogue)
    dataset.records_folder.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(dataset.records_folder / "sequences-0.tfrecord")) as writer:
        writer.write(sequences.to_bytes())
    return dataset


def config_for(catalogue, models, **recommend):
    """A config that agrees with the catalogue. Its tables do not exist."""
    entities = {
        entity.name: {"path": "items", "categorical": entity.columns("categorical")}
        | ({"vector": "vector"} if entity.has("vector") else {})
        for entity in catalogue.entities
    }
    return parse_config(
        {
            "events": {"path": "events", "entity": "entity", "action": "action", "context": list(catalogue.context)},
            "entities": entities,
            "recommend": {"entity": catalogue.target.name, **recommend},
            "models": models,
        }
    )


def small_shop(users=300, seed=0):
    """40 outfits of 60 articles. A user keeps to one of four styles; the last tenth of users are the test."""
    rng = np.random.default_rng(seed)
    styles = ["casual", "formal", "sport", "street"]
    outfits = items(
        "outfit",
        [f"o{n}" for n in range(40)],
        categorical={"style": [styles[n % 4] for n in range(40)], "creator": [f"c{n // 8}" for n in range(40)]},
        members=[[n, n + 20] for n in range(40)],
        member_entity="article",
        created=[START - n * DAY for n in range(39)] + [START + 900 * DAY],
        available=[n != 38 for n in range(40)],
    )
    articles = items(
        "article",
        [f"a{n}" for n in range(60)],
        categorical={"brand": [f"b{n % 4}" for n in range(60)]},
        numeric={"price": rng.uniform(5, 100, 60)},
        vector=(np.eye(4)[np.arange(60) % 4] + rng.normal(0, 0.1, (60, 4))).tolist(),
    )
    user = np.repeat(np.arange(users), 8)
    log = sequences(
        np.full(users, 8),
        user % 4 + 4 * rng.integers(0, 9, len(user)),
        entity=rng.integers(0, 2, len(user)),
        action=rng.integers(0, 2, len(user)),
        time=START + user * 10 // users * DAY + np.tile(np.arange(8), users) * 60,
        context=user % 2,
        part=np.where(user * 10 // users == 9, Part.TEST, Part.TRAIN),
    )
    return catalogue(outfits, articles, actions=["click", "like"], context={"country": ["DE", "FR"]}), log
