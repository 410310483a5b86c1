"""How a column's name is matched."""

import re
import unicodedata

_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")  # as in `item_id:token`


def plain_name(name: str) -> str:
    """What `User ID`, `user_id` and `userId` have in common."""
    return re.sub(r"[\W_]+", "", _RECBOLE_TYPE.sub("", unicodedata.normalize("NFKC", name).casefold().strip()))
