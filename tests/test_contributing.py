"""The examples of docs/contributing.md, each with its one registration."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest
from upath import UPath

from afra.models.transformer.terms.registry import TERMS
from afra.schemas.kinds import KINDS, Kind
from afra.schemas.request import REQUEST_FIELDS, RULES, Field
from afra.serving.client.recommender import Recommender
from tests.builders import START, catalogue, config_for, items, sequences, write_dataset
from tests.training import train

PAGE = Path(__file__).parents[1] / "docs" / "contributing.md"


@pytest.fixture
def examples(monkeypatch):
    module = ModuleType("examples_of_the_page")
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)), vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


def trained(folder, options):
    shop = catalogue(
        items("item", list("abc"), created=[START - 9**6, START, START - 9**7], numeric={"price": [1e9, 1e18, 0]})
    )
    dataset = write_dataset(folder / "data", shop, sequences([1] * 3, [0, 1, 2], time=START))
    train(config_for(shop, {"m": options}), "m", dataset, UPath(folder / "model"))
    model = Recommender(folder / "model")
    return lambda **request: dict(model.recommend([{"now": START, **request}])[0])


def test_a_new_kind_with_a_new_rule(examples, monkeypatch, tmp_path):
    monkeypatch.setitem(KINDS, "newest", Kind(f"{examples.__name__}:NewestLearner"))
    fields = {"wished": Field(str, 1_000, "Ids on the wish list.")}
    monkeypatch.setitem(RULES, f"{examples.__name__}:Wished", fields)
    monkeypatch.setitem(REQUEST_FIELDS, "wished", fields["wished"])  # as importing the registration would
    ask = trained(tmp_path, {"kind": "newest"})
    plain, wished = ask(), ask(wished=["c"])
    assert list(plain) == ["b", "a", "c"]
    assert wished["c"] / wished["a"] == pytest.approx(2 * plain["c"] / plain["a"], rel=1e-4)


def test_a_new_score_term(examples, monkeypatch, tmp_path):
    monkeypatch.setitem(TERMS, "price", examples.Price)
    ask = trained(tmp_path, {"kind": "afra", "width": 8, "layers": 1, "length": 2, "max_steps": 1})
    assert list(ask()) == ["c", "a", "b"]
