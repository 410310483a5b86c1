"""Distinct customers per item, which in the MARS paper told the stores where the model won from those where it lost."""

import math

import pyarrow as pa
import pyarrow.compute as pc

from afra.schemas.catalogue import Items
from afra.schemas.summary import ENOUGH_CUSTOMERS, Density, Thinness


def measure_thinness(
    counts: pa.Table, store_counts: pa.Table | None, target: Items, category: str | None, days: int | None
) -> Thinness | None:
    """The counts hold the `customers` of each recommended item, and of each in each store. The log has `days` days."""
    if not len(counts):
        return None
    categories, stores = {}, {}
    if category:
        rows = pc.index_in(counts["value"], value_set=target.ids)
        cells = target.table[f"categorical:{category}"].take(rows).combine_chunks()
        customers = counts["customers"].take(pc.list_parent_indices(cells))
        categories = _by(pa.table({"category": cells.flatten(), "customers": customers}), "category", days)
    if store_counts is not None:
        stores = _by(store_counts, "store", days)
    overall = _density(len(counts), pc.mean(counts["customers"]).as_py(), days)
    return Thinness(overall=overall, categories=categories, stores=stores)


def _by(table: pa.Table, key: str, days: int | None) -> dict[str, Density]:
    groups = table.group_by(key).aggregate([("customers", "count"), ("customers", "mean")])
    rows = groups.sort_by([("customers_mean", "ascending"), (key, "ascending")]).to_pylist()
    return {row[key]: _density(row["customers_count"], row["customers_mean"], days) for row in rows}


def _density(items: int, customers: float, days: int | None) -> Density:
    needed = math.ceil(days * ENOUGH_CUSTOMERS / customers) if days else None
    return Density(items=items, customers_per_item=round(customers, 2), days_needed=needed)
