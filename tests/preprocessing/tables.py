"""Small tables of ratings, and accessors for the prepared rows."""

import numpy as np
import pandas as pd

from hcf_spark.engine.batches import ArrowBatches


def create_ratings(row_count=4, **columns):
    """Return a table in which evaluator `i` rates item `i`, with `columns` added or replaced."""
    numbers = np.arange(len(next(iter(columns.values()))) if columns else row_count)
    defaults = {"evaluator": numbers, "item": numbers, "rating": numbers * 1.0, "treated": numbers % 2}
    return pd.DataFrame(defaults | columns)


def collect_rows(batches):
    if isinstance(batches, ArrowBatches):
        return batches.table.to_pylist()
    return [row.asDict() for row in batches.frame.collect()]


def collect_usable(prepared, *columns):
    """Return the values of `columns` in the usable rows, ordered by evaluator and item."""
    rows = sorted(collect_rows(prepared.rows), key=lambda row: (row["evaluator"], row["item"]))
    values = [tuple(row[column] for column in columns) for row in rows if row["set_aside"] == -1]
    return values if len(columns) > 1 else [value for (value,) in values]
