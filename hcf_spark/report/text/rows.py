"""Row iteration for formatting."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def iter_records(rows: "pd.DataFrame") -> Iterator[Any]:
    """Yield each row as a named tuple, with None for every missing value."""
    return rows.astype(object).where(rows.notna(), None).itertuples(index=False)
