"""Reads a call's JSON, with errors that name the place."""

from typing import Annotated, TypeVar

import msgspec

from afra.schemas.errors import InputError

MAX_ID = 256  # characters, in an id or any other text that is stored

Text = Annotated[str, msgspec.Meta(max_length=MAX_ID)]
T = TypeVar("T")


def parse(body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except msgspec.ValidationError as error:
        raise InputError(str(error)[:500]) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"JSON Parse error: {error}") from None
