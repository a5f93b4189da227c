"""Delimited text, parsed by Arrow one block of lines at a time. Every column is a string."""

import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from hcf_spark.errors import InputError
from hcf_spark.names import SPACES, format_setting_name
from hcf_spark.readers.columns import build_text_table
from hcf_spark.readers.dialect import Dialect, detect_dialect
from hcf_spark.readers.header import count_expected_names, find_header
from hcf_spark.readers.request import ReadRequest
from hcf_spark.readers.streams import MAX_LINE_LENGTH, open_text

BLOCK_LENGTH = MAX_LINE_LENGTH  # characters; not more, so that only a block's last line can exceed the limit
_MAX_RECORD_LENGTH = 4 * MAX_LINE_LENGTH
_CONCLUSIVE_LINE_COUNT = 10  # this many lines of one value do not all have a row's separators by chance


class Layout(NamedTuple):
    dialect: Dialect
    names: list[str]


def detect_layout(lines: str, request: ReadRequest) -> tuple[Layout | None, int]:
    """Return the layout, or None for an empty table, and the count of lines that precede the data."""
    dialect = detect_dialect(lines, request)
    if not (rows := dialect.sample_rows(lines)):
        return None, 0
    header, *data = rows.values()
    # R's `write.table` has no header cell for the row names. In a CSV, an extra value may be a decimal comma.
    has_row_names = {len(row) - 1 for row in data} == {len(header)} and any(row[-1] for row in data)
    has_row_names &= len({row[0] for row in data}) == len(data) > 1
    if (
        has_row_names
        and (dialect.separator != "," or lines[0] == '"')
        and count_expected_names(header, request)
    ):
        header = ["", *header]
    names, header_row_count = find_header([header, *data], request)
    return Layout(dialect, names), [0, *rows][header_row_count]


def read_delimited(
    stream: io.BufferedReader, request: ReadRequest, layout: Layout | None = None, has_header: bool = True
) -> Iterator[pa.Table]:
    """Yield the rows of `stream`. It must have `layout` if that is given, as it must be without a header."""
    with open_text(stream, request) as text:
        blocks, line_count = _read_blocks(text, request), 0
        if has_header:
            block = next(blocks, "")
            if "\0" in block.partition("\n")[0]:  # UTF-16 without a byte-order mark is also valid UTF-8
                raise UnicodeError
            detected, line_count = detect_layout(block, request)
            if layout and detected and detected != layout:
                raise InputError(
                    f"{request.source_name} has another header than the first part: make them equal"
                )
            layout, blocks = detected, chain([block.split("\n", line_count)[-1]], blocks)
        if layout:
            yield from _parse_blocks(blocks, line_count + 1, layout, request)


def _read_blocks(text: io.TextIOWrapper, request: ReadRequest) -> Iterator[str]:
    while block := text.read(BLOCK_LENGTH):
        partial_length = len(block) - block.rfind("\n") - 1
        line_end = text.readline(MAX_LINE_LENGTH + 1 - partial_length).removesuffix("\n")
        if partial_length + len(line_end) > MAX_LINE_LENGTH:
            raise InputError(
                f"{request.source_name} has a line of more than {MAX_LINE_LENGTH:,} characters, which is the "
                "limit. Check that it has a line for each row, or save it as Parquet"
            )
        yield f"{block}{line_end}\n"


def _parse_blocks(
    blocks: Iterator[str], line_number: int, layout: Layout, request: ReadRequest
) -> Iterator[pa.Table]:
    dialect, remainder, multiline_count = layout.dialect, "", 0
    merged_rows: list[tuple[int, int, str]] = []  # line count, line number and first line of each such value
    for block in blocks:
        records, remainder = dialect.split_records(remainder + dialect.replace_separators(block))
        columns = _parse_records(records, line_number, layout, request)
        if dialect.delimiter != dialect.separator:
            columns = [pc.replace_substring(cells, dialect.delimiter, dialect.separator) for cells in columns]
        if request.settings.quotes == "auto" and '"' in records and len(columns) > 1:
            for value, is_merged in _find_multiline_values(columns, dialect.separator):
                multiline_count += 1
                if is_merged:
                    quoted = dialect.replace_separators(value).replace('"', '""')
                    offset = 0 if merged_rows else max(records.find(quoted), 0)
                    start_line = line_number + records.count("\n", 0, offset)
                    merged_rows.append((value.count("\n") + 1, start_line, value.partition("\n")[0]))
        yield build_text_table(layout.names, columns, request)
        line_number += records.count("\n")
        if len(remainder) > _MAX_RECORD_LENGTH:
            break
    if remainder:
        raise _build_line_error(
            "a quote is not closed at the end of its value", remainder, line_number, layout, request
        )
    if merged_rows and (
        2 * len(merged_rows) >= multiline_count or max(merged_rows)[0] >= _CONCLUSIVE_LINE_COUNT
    ):
        _, line_number, first_line = merged_rows[0]
        raise InputError(
            f"line {line_number} of {request.source_name} has a quote that is closed only on a later line, though "
            f"the lines up to there look like rows: {first_line[:200]!r}. If they are rows, set "
            f"{format_setting_name('quotes')} to literal. If they are one value, set it to enclose"
        )


def _parse_records(records: str, line_number: int, layout: Layout, request: ReadRequest) -> list[Any]:
    """Return the columns of `records`. Arrow cannot parse a short row or a space before a quote; Python can."""
    dialect, width = layout.dialect, len(layout.names)
    padded_quote = rf'(?m)(^|\x{ord(dialect.delimiter):02x}) +"'
    if not ('"' in records and pc.match_substring_regex(records, padded_quote).as_py()):
        types = {str(index): pa.string() for index in range(width)}
        with suppress(pa.ArrowInvalid):
            return csv.read_csv(
                pa.py_buffer(records.encode()),
                csv.ReadOptions(column_names=list(types)),
                csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char=dialect.has_quoting and '"',
                    newlines_in_values='"' in records,
                ),
                csv.ConvertOptions(column_types=types, check_utf8=False),
            ).columns
    cells, line_count = [], 0
    for end_line, row in dialect.parse_rows(records):
        is_ambiguous = dialect.separator == " " and 1 < len(row) < width  # any value could be the missing one
        if is_ambiguous or "".join(row[width:]).strip(SPACES):
            problem = f"it has {len(row)} values, and the header has {width}"
            raise _build_line_error(
                problem, records.split("\n")[line_count], line_number + line_count, layout, request
            )
        cells += row[:width] + [""] * (width - len(row))
        line_count = end_line
    return [pa.array(cells[index::width], pa.string()) for index in range(width)]


def _find_multiline_values(columns: list[Any], separator: str) -> Iterator[tuple[str, bool]]:
    """Yield each value with a line break, and whether its lines have exactly the separators of whole rows."""
    for index, column in enumerate(columns):
        for value in column.filter(pc.match_substring(column, "\n")).to_pylist():
            counts = [line.count(separator) for line in value.split("\n") if line]
            full_rows = [len(columns) - 1] * (len(counts) - 2)
            yield value, counts == [len(columns) - 1 - index, *full_rows, index]


def _build_line_error(
    problem: str, lines: str, line_number: int, layout: Layout, request: ReadRequest
) -> InputError:
    line = lines.partition("\n")[0].replace(layout.dialect.delimiter, layout.dialect.separator)
    return InputError(
        f"cannot read line {line_number} of {request.source_name}: {problem}: {line[:200]!r}. Put quotes around "
        "a value that holds the separator or a quote, and double each quote inside it. If the file's quotes "
        f"are ordinary characters, set {format_setting_name('quotes')} to literal"
    )
