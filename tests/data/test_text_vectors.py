"""The sentence encoder, with a model that looks each word up in a table."""

import numpy as np
import pytest
from upath import UPath

from afra.data.sequences.catalogue import refresh_catalogue
from afra.data.sequences.generate import generate
from afra.data.sequences.ingestion import check_tables
from afra.data.sources.sentence_encoder import SentenceEncoder
from afra.schemas.dataset import Dataset
from afra.schemas.errors import InputError
from tests.data.logs import clicks, configure, write

WORDS = {"[PAD]": [9, 9], "red": [3, 0], "coat": [0, 4], ".": [0, 0]}
ENTITY = "entities: {item: {path: items.csv, text: [title, about], encoder: model}}"


def message(**fields):
    """A protobuf message. A field is `f<number>`, and holds a small integer, bytes, or a list of those."""
    encoded = b""
    for name, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            number = int(name[1:]) << 3
            if isinstance(value, int):
                encoded += bytes([number, value])
            else:
                encoded += bytes([number | 2, len(value) % 128 + 128, len(value) // 128]) + value
    return encoded


def write_model(folder):
    """ONNX's ModelProto of one Gather."""
    tokenizers = pytest.importorskip("tokenizers", reason="the extra for text is not installed")
    table = message(f1=[len(WORDS), 2], f2=1, f8=b"table", f9=np.float32(list(WORDS.values())).tobytes())
    node = message(f1=[b"table", b"input_ids"], f2=b"tokens", f4=b"Gather")
    ids, tokens = (
        message(f1=name, f2=message(f1=message(f1=kind))) for name, kind in ((b"input_ids", 7), (b"tokens", 1))
    )
    graph = message(f1=node, f2=b"words", f5=table, f11=ids, f12=tokens)
    folder.mkdir()
    (folder / "model.onnx").write_bytes(message(f1=8, f7=graph, f8=message(f2=13)))
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "."))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))


@pytest.fixture
def shop(tmp_path):
    write(tmp_path / "events.csv", "user_id,item_id,timestamp", clicks())
    write(tmp_path / "items.csv", "item_id,title,about", [("i0", "red", "coat"), ("i1", "coat", ""), ("i2", "", "")])
    return tmp_path


def test_texts_become_vectors_and_only_new_ones_are_encoded_again(shop, monkeypatch):
    write_model(shop / "model")
    config, cache = configure(shop, ENTITY), UPath(shop / "cache")
    generate(config, dataset := Dataset(UPath(shop / "dataset")), cache=cache)
    np.testing.assert_allclose(dataset.catalogue.target.vectors(), [[0.6, 0.8], [0, 1], [0, 0], [0, 0], [0, 0]])

    asked, encode = [], SentenceEncoder.encode
    monkeypatch.setattr(SentenceEncoder, "encode", lambda self, texts: asked.extend(texts) or encode(self, texts))
    write(shop / "items.csv", "item_id,title,about", [("i0", "red", "coat"), ("i1", "coat", ""), ("new", "red", "")])
    assert refresh_catalogue(config, dataset.catalogue, cache).target.vectors()[-1].tolist() == [1, 0]
    assert asked == ["red"]
    (cache / "text_vectors.arrow").write_bytes(b"cut short")
    refresh_catalogue(config, dataset.catalogue, cache)
    assert asked == ["red", "coat", "red", "red. coat"]


def test_check_names_the_extra(shop, monkeypatch):
    (shop / "model").mkdir()
    monkeypatch.setattr("afra.data.sources.sentence_encoder.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"\[text\]"):
        check_tables(configure(shop, ENTITY))
