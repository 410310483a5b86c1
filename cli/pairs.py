"""Options of the form NAME=VALUE, which may be repeated."""

from collections.abc import Sequence

from afra.schemas.errors import InputError
from afra.schemas.request import REQUEST_FIELDS


def parse_pairs(option: str, pairs: Sequence[str] | None) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise InputError(f"{option} {pair}: expected COLUMN=VALUE")
        values.setdefault(name, []).append(value)
    return values


def parse_context(pairs: Sequence[str] | None) -> dict[str, list[str]]:
    """`--context`, as request fields."""
    context = parse_pairs("--context", pairs)
    for column in context.keys() & REQUEST_FIELDS:
        raise InputError(f"--context {column}: that is a request field, and no context column")
    return context
