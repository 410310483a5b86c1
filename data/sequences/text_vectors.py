"""Gives an entity that has an `encoder` its `vector` column, from its `text` columns. No text is encoded twice.

Encoded texts are tables of `key`, a digest of the encoder and the text, and `vector`.
"""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from afra.data.sequences.reader import EventReader
from afra.data.sources.item_tables import read_items
from afra.data.sources.sentence_encoder import load_encoder
from afra.data.sources.tables import with_column
from afra.schemas.catalogue import Catalogue
from afra.schemas.config.root import Config
from afra.schemas.config.tables import Entity

CHUNK_TEXTS = 4096
_ENCODED = pa.schema({"key": pa.string(), "vector": pa.list_(pa.float32())})


class TextChunk(NamedTuple):
    name: str  # of the scratch file for its vectors
    encoder: str
    texts: list[str]


def new_texts(config: Config, cache: UPath | None) -> list[TextChunk]:
    """The item tables' texts that the cache lacks."""
    chunks: list[TextChunk] = []
    known = _read_cache(cache)
    for name, entity in config.entities.items():
        if entity.encoder:
            texts = _lacking(_texts(read_items(name, entity).table, entity), entity.encoder, known)
            for start in range(0, len(texts), CHUNK_TEXTS):
                chunks.append(TextChunk(f"text-{len(chunks)}", entity.encoder, texts[start : start + CHUNK_TEXTS]))
    return chunks


def encode_chunk(chunk: TextChunk, reader: EventReader) -> str:
    reader.save(chunk.name, _encoded(chunk.texts, chunk.encoder))
    return chunk.name


def with_text_vectors(
    catalogue: Catalogue, config: Config, cache: UPath | None, fresh: Iterable[pa.Table] = ()
) -> Catalogue:
    """Encodes here what is in neither the cache nor `fresh`. The cache then holds today's texts and no others."""
    if not config.encodes_text:
        return catalogue
    known, entities, used = pa.concat_tables([_read_cache(cache), *fresh]), [], []
    for items in catalogue.entities:
        entity = config.entities[items.name]
        if entity.encoder:
            texts = _texts(items.table, entity)
            if lacking := _lacking(texts, entity.encoder, known):
                known = pa.concat_tables([known, _encoded(lacking, entity.encoder)])
            rows = pc.index_in(_keys(texts, entity.encoder), value_set=known["key"].combine_chunks())
            if rows.null_count < len(rows):
                items = replace(items, table=with_column(items.table, "vector", known["vector"].take(rows)))
            used.append(rows.drop_null())
        entities.append(items)
    if cache:
        cache.mkdir(parents=True, exist_ok=True)
        with _cache_file(cache).open("wb") as file, pa.ipc.new_file(file, _ENCODED) as writer:
            writer.write_table(known.take(pa.concat_arrays(used).unique()))
    return replace(catalogue, entities=tuple(entities))


def _texts(table: pa.Table, entity: Entity) -> list[str]:
    """Each item's columns as one text, which may be empty."""
    columns = (table[f"text:{column}"].to_pylist() for column in entity.text)
    return [". ".join(filter(None, cells)) for cells in zip(*columns, strict=True)]


def _keys(texts: list[str], encoder: str) -> pa.Array:
    salt = load_encoder(encoder).digest
    return pa.array(
        [hashlib.blake2b(text.encode(), digest_size=16, key=salt).hexdigest() for text in texts], pa.string()
    )


def _lacking(texts: list[str], encoder: str, known: pa.Table) -> list[str]:
    distinct = sorted(set(texts) - {""})
    found = pc.is_in(_keys(distinct, encoder), value_set=known["key"].combine_chunks()).to_pylist()
    return [text for text, is_known in zip(distinct, found, strict=True) if not is_known]


def _encoded(texts: list[str], encoder: str) -> pa.Table:
    vectors = load_encoder(encoder).encode(texts)
    cells = pa.ListArray.from_arrays(np.arange(len(texts) + 1, dtype=np.int32) * vectors.shape[1], vectors.ravel())
    return pa.table([_keys(texts, encoder), cells], schema=_ENCODED)


def _cache_file(cache: UPath) -> UPath:
    return cache / "text_vectors.arrow"


def _read_cache(cache: UPath | None) -> pa.Table:
    """One that is missing or cut short is empty."""
    if cache:
        with suppress(FileNotFoundError, pa.ArrowInvalid):
            return pa.ipc.open_file(_cache_file(cache).read_bytes()).read_all()
    return _ENCODED.empty_table()
