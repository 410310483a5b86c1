"""The docs against the schema."""

import re
from pathlib import Path

from msgspec import NODEFAULT, inspect

from afra.schemas.config.root import Config
from afra.schemas.config.tables import Reading
from afra.schemas.config_file import config_from_text
from afra.schemas.kinds import KINDS

DOCS = Path(__file__).parents[2] / "docs"


def default(field):
    if field.required:
        return "required"
    if field.default is NODEFAULT or not isinstance(field.default, int | float | str) or field.default == "":
        return "-"
    return f"`{str(field.default).lower()}`".replace("|", "\\|")


def keys(shape, path):
    """Each section's keys and their defaults."""
    if isinstance(shape, inspect.UnionType):
        for one in shape.types:
            yield from keys(one, path)
    elif isinstance(shape, inspect.DictType):
        yield from keys(shape.value_type, f"{path}.NAME")
    elif isinstance(shape, inspect.StructType):
        for field in shape.fields:
            shared = issubclass(shape.cls, Reading) and field.name in Reading.__struct_fields__
            yield "Any table" if shared else path or "Top level", field.name, default(field)
            yield from keys(field.type, f"{path}.{field.name}".lstrip("."))


def test_the_reference_has_every_key_with_its_default_and_no_other():
    expected = set(keys(inspect.type_info(Config), ""))
    for kind in KINDS.values():
        expected |= set(keys(inspect.type_info(kind.options), "models.NAME"))
    expected ^= {("models.NAME", "kind", "required"), ("models.NAME", "kind", "the name")}  # filled in on loading
    documented = {
        (section.partition("\n")[0].strip("`"), *row)
        for page in (DOCS / "config.md", *(DOCS / "config").glob("*.md"))
        for section in page.read_text().split("\n## ")[1:]
        for row in re.findall(r"^\| `(\w+)` \| (.+?) \| ", section, re.MULTILINE)
    }
    assert documented == expected


def test_the_examples_of_raw_exports_are_valid():
    examples = re.findall(r"```yaml\n(.*?)```", (DOCS / "your-data.md").read_text(), re.DOTALL)
    users = [config_from_text(text, ".").events.user for text in examples]
    assert users == ["session ID", "personId", "user_pseudo_id", "customer_id", "user_id"]
