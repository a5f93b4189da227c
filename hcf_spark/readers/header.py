"""Find the header among the first rows of a text file or a sheet."""

import re

from hcf_spark.errors import InputError
from hcf_spark.names import BLANKS, NUMBER, format_setting_name, format_values, has_name, normalize_name
from hcf_spark.readers.request import ReadRequest

SAMPLE_ROW_COUNT = 100
_MAX_SUBHEADER_ROWS = 3
_NUMERIC_VALUE = re.compile(rf"{NUMBER.pattern}(?:\W+[^\W\d].*)?|true|false|yes|no", re.IGNORECASE)


def count_expected_names(row: list[str], request: ReadRequest) -> int:
    return len(request.expected_keys.intersection(map(normalize_name, row)))


def find_header(rows: list[list[str]], request: ReadRequest) -> tuple[list[str], int]:
    """Return the column names, and how many of the non-empty `rows` precede the data.

    The header is the first row with the most expected names or, if none has any, with the most values.
    """
    settings = request.settings
    has_own_setting = request.role == "items" and (settings.items_columns or not settings.columns)
    setting = "items_columns" if has_own_setting else "columns"
    counts = [count_expected_names(row, request) for row in rows]
    scores = counts if any(counts) else [sum(map(bool, row)) for row in rows]
    index = scores.index(max(scores))
    row, names = list(rows[index]), list(getattr(settings, setting))
    if names[-1:] == ["..."]:
        names[-1:] = map(str, range(1, len(row) - len(names) + 2))
    # A single match may be a value, as `treated` is in a column of `treated` and `control`.
    is_header = counts[index] > 1 or (counts[index] == 1 and len(names) != len(row))
    if names and not is_header:
        if len(names) > len(row) or any(row[len(names) :]):
            remedy = format_setting_name("items_columns" if request.role == "items" else "columns")
            raise InputError(
                f"{format_setting_name(setting)} gives {len(names)} names, but {request.source_name} has {len(row)} "
                f"columns, as in the row {format_values(row)}. Give {remedy} a name for each, or end it with `...`"
            )
        return names, _count_subheader_rows(names, rows, request)
    if request.expected_columns and not counts[index] and any(map(NUMBER.fullmatch, row)):
        raise InputError(
            f"{request.source_name} seems to be a table without a header: its first row is {format_values(row)}. "
            f"Name its {len(row)} columns in {format_setting_name(setting)}. If that row is the header, "
            f"it has none of the names {format_values(request.expected_columns)}: give the right ones"
        )
    data_rows = rows[index + 1 :]
    while len(row) > max(map(len, data_rows), default=1) and not row[-1]:
        row.pop()
    names = [name or f"column {number}" for number, name in enumerate(row, 1)]
    return names, index + 1 + _count_subheader_rows(names, data_rows, request)


def _count_subheader_rows(names: list[str], rows: list[list[str]], request: ReadRequest) -> int:
    """Count the leading rows of questions or units: words in the rating and in another numeric column."""
    blanks = BLANKS | {code.lower() for code in request.settings.missing_value}
    labels = {label.lower() for label in request.settings.rating_labels}
    is_number = [
        {
            i: bool(_NUMERIC_VALUE.fullmatch(cell)) or cell.lower() in labels
            for i, cell in enumerate(row[: len(names)])
            if cell.lower() not in blanks
        }
        for row in rows
    ]
    data_cells = {cell for row in is_number[_MAX_SUBHEADER_ROWS:] for cell in row.items()}
    numeric_indices = {index for index, _ in data_cells if (index, False) not in data_cells}
    for row_count, row in enumerate(is_number[: _MAX_SUBHEADER_ROWS + 1]):
        indices = numeric_indices.intersection(row)
        has_rating = request.is_wide or has_name((names[i] for i in indices), request.settings.rating_col)
        if len(indices) < 2 or not has_rating or any(row[index] for index in indices):
            return row_count
    return 0
