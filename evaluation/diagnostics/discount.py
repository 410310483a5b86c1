"""How fast orders fall off down a list, measured on the shop's own pages."""

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

from afra.data.sources.tables import Column, read_batches
from afra.schemas.config.evaluation import Positions
from afra.schemas.errors import InputError
from afra.schemas.metrics import Discount, Estimate

_STEEPEST = 50.0


def fit_discount(table: Positions) -> Discount:
    """A straight line through log rate against log position.

    It is fitted as a Poisson regression, so each position weighs what its counts are worth, and one without an order
    still counts. The interval widens where the rates stray from the line by more than chance.
    """
    totals = _totals(table)
    positions = totals.index.to_numpy() + (totals.index.min() == 0)
    shown, outcomes, x = totals["shown"].to_numpy(), totals["outcome"].to_numpy(), np.log(positions)
    if len(totals) < 3 or np.count_nonzero(outcomes) < 2:
        raise InputError(f"{table.path}: a discount needs three positions or more, and outcomes at two of them")

    def expected(exponent: float) -> np.ndarray:
        return outcomes.sum() * special.softmax(np.log(shown) - exponent * x)

    try:
        exponent = optimize.brentq(lambda guess: (expected(guess) - outcomes) @ x, -_STEEPEST, _STEEPEST)
    except ValueError:
        raise InputError(f"{table.path}: `{table.outcome}` does not follow a power of `{table.position}`") from None
    fitted, freedom = expected(exponent), len(x) - 2
    dispersion = ((outcomes - fitted) ** 2 / fitted).sum() / freedom
    error = (fitted @ (x - np.average(x, weights=fitted)) ** 2) ** -0.5
    margin = float(error * max(stats.norm.ppf(0.975), stats.t.ppf(0.975, freedom) * dispersion**0.5))
    return Discount(
        exponent=Estimate(exponent, exponent - margin, exponent + margin),
        first_rate=float(fitted[0] / shown[0] * positions[0] ** exponent),
        positions=positions.astype(int).tolist(),
        rates=(outcomes / shown).tolist(),
    )


def _totals(table: Positions) -> pd.DataFrame:
    """`shown` and `outcome` by position."""
    columns = {"position": Column(table.position, "number"), "outcome": Column(table.outcome, "flag")}
    if table.shown:
        columns |= {"outcome": Column(table.outcome, "number"), "shown": Column(table.shown, "number")}
    totals = pd.DataFrame(columns=["outcome", "shown"], dtype=float)
    for batch in read_batches(table, columns):
        rows = batch.to_pandas()[list(columns)].astype(float).fillna({"outcome": 0})
        rows = rows.dropna() if table.shown else rows.dropna().assign(shown=1.0)
        for key, column in columns.items():
            if len(wrong := rows[key][~rows[key].between(0, 2**53) | (rows[key] % 1 != 0)]):
                raise InputError(
                    f"{table.path}, column `{column.name}`: {wrong.iloc[0]:g} is not a whole number from 0"
                )
        totals = totals.add(rows.groupby("position").sum(), fill_value=0)
    return totals[totals["shown"] > 0].sort_index()
