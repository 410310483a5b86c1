"""Checks the carousels against the recommended entity's columns, so that a misspelt one stops a run before training."""

import re

from afra.schemas.conditions import NUMBER_PATTERN, condition_forms, describe_forms
from afra.schemas.config.recommend import Recommend
from afra.schemas.config.tables import Entity
from afra.schemas.errors import InputError


def check_carousels(recommend: Recommend, entity: Entity) -> None:
    """What depends on the log, such as its actions, is checked when a model is exported."""
    numeric = (*entity.numeric, *entity.numbers)
    forms = condition_forms((*entity.categorical, *entity.labels), numeric, has_age=True)
    for name, carousel in recommend.carousels.items():
        key = f"recommend.carousels.{name}"
        if carousel.weight_by is not None and carousel.weight_by not in numeric:
            raise InputError(f"{key}.weight_by takes a numeric column; known: {', '.join(numeric) or 'none'}")
        for field in ("filter", "boost", "promote"):
            for condition in getattr(carousel, field):
                form = next((form for form in forms if condition.startswith(form.prefix)), None)
                if form is None:
                    raise InputError(f"{key}.{field}: `{condition}` is no condition; it {describe_forms(forms)}")
                if form.numbers >= 0 and not re.fullmatch(NUMBER_PATTERN, condition.removeprefix(form.prefix)):
                    raise InputError(f"{key}.{field}: `{condition}` needs a number, such as 20 or 4.5")
