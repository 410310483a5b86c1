import copy
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner
from upath import UPath

from afra.cli.main import app
from afra.schemas.errors import InputError
from afra.schemas.live import LIVE_FIELDS
from afra.schemas.request import MAX_BATCH, MAX_HISTORY, REQUEST_FIELDS, Signature
from afra.serving.client.recommender import Recommender
from tests.serving.echo_model import export_echo


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return export_echo(tmp_path_factory.mktemp("echo") / "9")


@pytest.fixture(scope="module")
def model(folder):
    return Recommender(folder)


def test_lists_come_back_as_text_without_padding(model):
    requests = [{"item_id": ["007", "größe"], "country": "DE", "exclude": None}, {"k": 1, "now": 5}]
    assert model.recommend(requests) == [
        [("echo", 0.5), ("country=DE", 0.25), ("item_id=007,größe", 0.125)],
        [("echo", 0.5)],
    ]


def test_arrays_and_tuples_serve_as_lists(model):
    (items,) = model.recommend([{"item_id": np.array(["a", "b"]), "timestamp": np.array([1, 2]), "shown": ("c",)}])
    assert [item for item, _ in items] == ["echo", "item_id=a,b", "shown=c", "timestamp=1,2"]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"exlude": ["a"]}, "unknown field `exlude`; did you mean `exclude`?"),
        ({"item_id": [7]}, "`item_id` takes text, and got [7]"),
        ({"k": 2.0}, "`k` takes 64-bit integers, and got 2.0"),
        ({"now": 2**63}, f"`now` takes 64-bit integers, and got {2**63}"),
        ({"country": ["DE", "FR"]}, "`country` has 2 values, and takes at most 1"),
        ({"item_id": ["a"] * (MAX_HISTORY + 1)}, "`item_id` has 5,001 values, and takes at most 5,000"),
        ({"k": 0}, "`k` must be from 1 to 1000"),
    ],
)
def test_a_bad_request_gets_one_line_that_names_the_field(model, request_, message):
    with pytest.raises(InputError) as refusal:
        model.recommend([request_])
    assert str(refusal.value) == message


def test_a_graph_is_not_sent_a_field_that_it_would_ignore(model):
    old = copy.copy(model)
    old.card = replace(model.card, signature=Signature())
    with pytest.raises(InputError, match="before there was a field `cart`: `afra refresh`"):
        old.recommend([{"cart": ["a"]}])
    # It reads an empty list as no list, so it gets an id that no item has.
    assert old.recommend([{"candidates": [], "cart": None}]) == [[("echo", 0.5), ("candidates=", 0.25)]]


def test_bytes_that_are_no_example_are_refused(model):
    with pytest.raises(InputError, match=r"tf\.Example"):
        model.run([b"\xff\xff"])


def test_threads_and_long_lists_of_requests_get_their_own_answers(model):
    def ask(first):
        numbers = range(first, first + MAX_BATCH + 5)
        lists = model.recommend([{"now": number, "k": 2} for number in numbers])
        return [items[1][0] for items in lists] == [f"now={number}" for number in numbers]

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(ask, range(0, 40_000, 10_000)))


def test_takes_the_newest_whole_version_of_a_remote_folder(folder):
    remote = UPath("memory://client/echo")
    for version in ("9", "10"):
        remote.fs.put(f"{folder}/", f"{remote.path}/{version}", recursive=True)
    (remote / "11" / "variables" / "variables.index").write_bytes(b"")
    model = Recommender(str(remote))
    assert (model.folder.name, model.recommend([{}])) == ("10", [[("echo", 0.5)]])


@pytest.mark.parametrize("file", ["saved_model.pb", "variables/variables.index", "assets.extra/afra.json"])
def test_a_damaged_model_is_named(folder, tmp_path, file):
    shutil.copytree(folder, tmp_path / "1")
    (tmp_path / "1" / file).write_bytes(b"")
    with pytest.raises(InputError, match=str(tmp_path)):
        Recommender(tmp_path)


def test_the_command_has_a_flag_for_every_field(folder, monkeypatch):
    asked = []
    monkeypatch.setattr(Recommender, "recommend", lambda _, requests: asked.extend(requests) or [[("a", 0.5)]])
    offered = {name: field for name, field in REQUEST_FIELDS.items() if name not in LIVE_FIELDS}
    values = {name: 3 if field.type is int else f"{name}!" for name, field in offered.items()}
    flags = [str(part) for name, value in values.items() for part in (f"--{name.replace('_', '-')}", value)]
    more = ["--item-id", "b", "--context", "country=DE", "--json"]
    result = CliRunner(mix_stderr=False).invoke(app, ["recommend", str(folder.parent), *flags, *more])
    assert json.loads(result.stdout) == [{"item_id": "a", "score": 0.5}]
    expected = {name: [value] if offered[name].limit > 1 else value for name, value in values.items()}
    assert asked == [expected | {"item_id": ["item_id!", "b"], "country": ["DE"]}]


def test_the_commands_table_shows_ids_as_text(folder):
    flags = ["--item-id", "[red]" + "x" * 200, "--shown", "\x1b[2J"]
    shown = CliRunner(mix_stderr=False).invoke(app, ["recommend", str(folder), *flags]).stdout
    assert "[red]" + "x" * 200 in shown
    assert "\x1b" not in shown
