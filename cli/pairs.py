"""Options of the form NAME=VALUE, which may be repeated."""

from collections.abc import Sequence

from afra.schemas.errors import InputError


def parse_pairs(option: str, pairs: Sequence[str] | None) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise InputError(f"{option} {pair}: expected COLUMN=VALUE")
        values.setdefault(name, []).append(value)
    return values
