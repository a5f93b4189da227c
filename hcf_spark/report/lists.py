"""The one list component of the pages: rows as JSON, which `list.js` filters, sorts and pages."""

from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

_DIMENSIONLESS_FORMATS = ("probability", "percent", "ratio")


class Column(NamedTuple):
    key: str
    label: str = ""  # a column without one is not displayed
    format: str = "text"  # a key of `FORMATS` in list.js
    decimals: int | None = None  # by default, those of the list


class Filter(NamedTuple):
    label: str
    mask: Any  # a boolean for each row
    total_count: int | None = None  # including the rows that a truncated list omits


def render_list(
    name: str,
    rows: pd.DataFrame | np.ndarray | Mapping[str, Any],
    columns: Sequence[Column],
    decimals: int,
    filters: Mapping[str, Filter] | None = None,
    total_count: int | None = None,
    print_all: bool = False,
) -> Markup:
    """Return a `<data-list>` element. A column with no value is omitted. `name` prefixes its URL parameters."""
    encoded = [
        column._asdict() | {"decimals": own_decimals} | _encode_values(rows[column.key], column, own_decimals)
        for column in columns
        for own_decimals in [decimals if column.decimals is None else column.decimals]
        if column is columns[0] or pd.notna(rows[column.key]).any()
    ]
    payload = {
        "name": name,
        "columns": encoded,
        "filters": {
            key: {"label": label, "indices": np.flatnonzero(mask).tolist(), "totalCount": count}
            for key, (label, mask, count) in (filters or {}).items()
        },
        "totalCount": total_count,
        "printAll": print_all,
    }
    element = Markup('<data-list id="{}-list"><script type="application/json">{}</script></data-list>')
    return element.format(name, dump_json(payload))


def dump_json(value: Any) -> Markup:
    return htmlsafe_json_dumps(value, separators=(",", ":"), ensure_ascii=False, default=int)


def _encode_values(column_values: Any, column: Column, decimals: int) -> dict[str, list]:
    """Return numbers rounded, dates as text, and text dictionary-encoded if it repeats."""
    if column.format == "date":
        column_values = pd.to_datetime(column_values, utc=True).to_numpy("datetime64[D]")
        column_values = [None if text == "NaT" else text for text in column_values.astype(str).tolist()]
    if column.format in ("text", "id", "evaluator", "group", "date"):
        codes, categories = pd.factorize(np.asarray(column_values, object))
        if 2 * len(categories) < len(codes):
            return {"values": codes.tolist(), "categories": categories.tolist()}
        return {"values": np.array([*categories, None], object)[codes].tolist()}
    numbers = np.asarray(column_values, float)
    if column.format in _DIMENSIONLESS_FORMATS:
        numbers = np.array([f"{number:.3g}" for number in numbers.tolist()], float)
    else:
        numbers = numbers.round(decimals + 2)
    values = (
        int(value) if value.is_integer() else value if isfinite(value) else None for value in numbers.tolist()
    )
    return {"values": list(values)}
