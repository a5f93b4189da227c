"""Cells and their row counts, which messages quote."""

from collections.abc import Mapping
from itertools import islice

import numpy as np
import pyarrow as pa

from hcf_spark.names import format_values
from hcf_spark.preprocessing.statistics import Statistics, get_group

_MAX_COUNTED = 200
_MAX_QUOTED = 10


def count_cells(group: tuple[str, str], cells: pa.Array, row_counts: np.ndarray) -> Statistics:
    """Record the row counts of the smallest non-null `cells`, which are exact for any batch boundaries."""
    if not (occurs := row_counts > 0).any():
        return Statistics()
    table = pa.table({"cell": cells.filter(occurs), "rows": row_counts[occurs].astype(np.int64)}).drop_null()
    totals = table.group_by("cell").aggregate([("rows", "sum")]).sort_by("cell")[:_MAX_COUNTED]
    return Statistics({(*group, row["cell"]): row["rows_sum"] for row in totals.to_pylist()})


def get_counts(statistics: Statistics, *group: str) -> dict[str, int]:
    return dict(islice(get_group(statistics.sums, *group).items(), _MAX_COUNTED))


def format_row_count(row_count: int) -> str:
    return f"{row_count:,} {'row' if row_count == 1 else 'rows'}"


def format_counts(counts: Mapping[str, int]) -> str:
    """Return the most frequent cells, each quoted and followed by its row count."""
    cells = sorted(counts, key=lambda cell: (-counts[cell], cell))[:_MAX_QUOTED]
    text = ", ".join(f"{format_values([cell])} ({format_row_count(counts[cell])})" for cell in cells)
    return (text or "only blanks") + (" and more" if len(counts) > _MAX_QUOTED else "")
