"""The grammar of conditions on items, such as `brand=acme` or `price<20`: a column, an operator and a value."""

from collections.abc import Sequence
from typing import NamedTuple

ID, AGE = "item_id", "age_days"
EQUALITIES, COMPARISONS = ("=", "!="), ("<", "<=", ">", ">=")
NUMBER_PATTERN = r"[+-]?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})([eE][+-]?[0-9]{1,2})?"


class Form(NamedTuple):
    """A column and an operator that go together."""

    column: str
    operator: str
    numbers: int = -1  # which of the numeric columns it reads; age comes after them

    @property
    def prefix(self) -> str:
        return self.column + self.operator


def condition_forms(texts: Sequence[str], numeric: Sequence[str], has_age: bool) -> list[Form]:
    """The longest prefix first, so that the first to match a condition is its form.

    Where a column is both categorical and numeric, `=` compares its text. A shop's own `age_days` comes before ours.
    """
    forms = [Form(name, operator) for name in texts for operator in EQUALITIES]
    forms += [
        Form(name, operator, index) for index, name in enumerate(numeric) for operator in EQUALITIES + COMPARISONS
    ]
    forms += [Form(ID, operator) for operator in EQUALITIES]
    forms += [Form(AGE, operator, len(numeric)) for operator in COMPARISONS if has_age]
    first_of_each = {form.prefix: form for form in reversed(forms)}
    return sorted(first_of_each.values(), key=lambda form: len(form.prefix), reverse=True)


def describe_forms(forms: Sequence[Form]) -> str:
    """The end of a message about a condition that has none of these forms."""
    equal, less = (", ".join(sorted(form.column for form in forms if form.operator == sign)) for sign in "=<")
    return f"takes column=value and column!=value on {equal}; and <, <=, > and >= on {less or 'no column'}"
