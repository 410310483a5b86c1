import msgspec
import pytest

from afra.schemas.config.yaml_text import MAX_BYTES
from afra.schemas.config_file import load_config, parse_config
from afra.schemas.errors import InputError

EVENTS = "events: {path: e.csv}\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


def load(folder, text, *overrides, models=()):
    (folder / "afra.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(folder / "afra.yaml", overrides, models)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows(tmp_path, encoding):
    text = "events:\r\n  path: data\\é.csv\r\n  user: 007\r\n  item: no\r\nsplit:\r\n  catch_up: No\r\nrecommend:\r\n"
    config = load(tmp_path, text.encode(encoding))
    assert (config.events.path, config.events.user, config.events.item) == (f"{tmp_path}/data/é.csv", "007", "no")
    assert (config.split.catch_up, config.recommend.entity) == (False, "item")
    assert list(config.models) == ["afra", "ltr", "popularity"]
    assert parse_config(msgspec.to_builtins(config)) == config


def test_overrides_reach_one_alias_only_and_add_no_model_to_those_picked(tmp_path):
    text = EVENTS + "models: {a: &a {kind: afra, heads: 2}, b: *a, c: {<<: *a, heads: 4}, ltr: }"
    config = load(tmp_path, text, "models.a.heads=8", "models.ltr.seed=1", models=["b", "a", "c", "mars"])
    assert {name: options.heads for name, options in config.models.items()} == {"b": 2, "a": 8, "c": 4, "mars": None}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a mapping"),
        ("name: shop", "missing required field `events`"),
        ("events: e.csv", "events: expected a section"),
        ("events: {path: e.csv, usr: u}", "unknown key `events.usr`; did you mean `user`"),
        ("events: {path: e.csv, encoding: ansii}", "`ansii` is unknown"),
        ("events: {path: e.csv, context: [a, a]}", "twice"),
        ("events: {path: e.csv, context: [now]}", "request field"),
        ("events: {path: e.csv, user: item_id}", "both name"),
        ("events: {path: ''}", "empty"),
        ("events: {path: 'nowhere://e.csv'}", "nowhere"),
        (EVENTS + "entities: [a]", "entities: expected a section"),
        (EVENTS + "entities: {a: items.csv}", "entities.a: expected a section"),
        (EVENTS + "entities: {a: {members: {pth: m}}}", "`entities.a.members.pth`; did you mean `path`"),
        (EVENTS + "entities: {a: {numeric: [price]}}", "needs `entities.a.path`"),
        (EVENTS + "models: [afra]", "models: expected a section"),
        (EVENTS + "models: {afra: fast}", "models.afra: expected a section"),
        (EVENTS + "models: {afra: {kind: [x]}}", "models.afra.kind"),
        (EVENTS + "models: {afra: {max_seconds: soon}}", "models.afra.max_seconds: Expected"),
        (EVENTS + "split: {test_days: 0}", "split.test_days: Expected `int` >= 1"),
        (EVENTS + "split: {}\nsplit: {}", "line 3: `split` is given twice"),
        (EVENTS + "\tname: x", "line 2"),
        (EVENTS + "[a]: b", "plain name"),
        (EVENTS.encode() + b"name: caf\xe9\n", "UTF-8"),
        (EVENTS + "name: &loop [*loop]", "nested at most"),
        (EVENTS + "name: " + "[" * 50_000, "nested at most"),
        (EVENTS + BOMB, "at most 20,000 values"),
        (EVENTS + "#" * MAX_BYTES, "bytes"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_a_bad_config_names_its_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"afra.yaml: .*{message}"):
        load(tmp_path, text)


def test_an_override_of_a_misspelt_model_is_refused_even_if_it_is_not_picked(tmp_path):
    with pytest.raises(InputError, match="did you mean `afra`"):
        load(tmp_path, EVENTS, "models.afar.max_seconds=9", models=["afra"])
