"""A sheet of an Excel or OpenDocument workbook, parsed by calamine. Every column is a string."""

import io
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import pyarrow as pa

from hcf_spark.errors import InputError
from hcf_spark.names import SPACES, format_setting_name, format_values, has_name
from hcf_spark.readers.columns import build_text_table
from hcf_spark.readers.header import SAMPLE_ROW_COUNT, count_expected_names, find_header
from hcf_spark.readers.request import ReadRequest

MAX_CELL_COUNT = 20_000_000  # of a sheet, from A1 to its last row and column
MAX_UNCOMPRESSED_BYTES = 2**30
_DECLARED_EXTENT = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>/]*>')


def read_workbook(stream: io.BufferedReader, request: ReadRequest) -> Iterator[pa.Table]:
    """Yield the sheet that `request` names or, by default, that has the most expected columns."""
    format_cell = partial(_format_cell, request=request)
    best_names: list[str] = []
    best_count, rows, sample = -1, [], []
    for name, sheet_rows in _read_sheets(stream.read(), request):
        sheet_sample = [list(map(format_cell, row)) for row in sheet_rows[:SAMPLE_ROW_COUNT]]
        name_count = max((count_expected_names(row, request) for row in sheet_sample), default=-2)
        if name_count > best_count:
            best_count, best_names, rows, sample = name_count, [], sheet_rows, sheet_sample
        if name_count == best_count:
            best_names.append(name)
    if len(best_names) > 1:
        remedy = f"Name one in {format_setting_name('sheet')}" if request.sheet is None else "Keep one"
        raise InputError(
            f"{request.source_name} has several sheets that may hold the table: {format_values(best_names)}. "
            + (remedy if request.role == "ratings" else f"Save the `{request.role}` table as a separate file")
        )
    if rows:
        names, header_row_count = find_header(sample, request)
        rows = rows[header_row_count:]
        columns = [pa.array((format_cell(row[i]) for row in rows), pa.string()) for i in range(len(names))]
        yield build_text_table(names, columns, request)


def _read_sheets(content: bytes, request: ReadRequest) -> Iterator[tuple[str, list[list[Any]]]]:
    """Yield the name and the non-empty rows of each candidate sheet."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

    try:
        if content.startswith(b"PK"):  # the binary format has at most 65,536 rows of 256 columns
            _require_within_limits(zipfile.ZipFile(io.BytesIO(content)), request)
        is_open_document = b"opendocument" in content[:100]  # calamine does not report its merged cells
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        requested = [name for name in names if request.sheet is not None and has_name([name], request.sheet)]
        if request.sheet is not None and not requested and request.role == "ratings":
            raise InputError(
                f"{request.source_name} has no sheet {request.sheet!r}: set {format_setting_name('sheet')} "
                f"to one of {format_values(names)}"
            )
        for name in requested or names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=not is_open_document)
            rows = sheet.to_python()
            if rows and not is_open_document:
                _fill_merged_cells(rows, sheet, request)
            yield name, [row for row in rows if row.count("") < len(row)]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{request.source_name} seems to be a workbook, but cannot be opened: {error}. "
            "Save it again, without a password, or as CSV"
        ) from None


def _fill_merged_cells(rows: list[list[Any]], sheet: Any, request: ReadRequest) -> None:
    """Repeat the value of a merged cell in each row that it spans, unless it is a column name."""
    for first_cell, (last_row, _) in sheet.merged_cell_ranges:
        top, column = (index - offset for index, offset in zip(first_cell, sheet.start, strict=True))
        is_inside = 0 <= top < len(rows) and 0 <= column < len(rows[0])
        if is_inside and not count_expected_names([str(rows[top][column])], request):
            for row in rows[top + 1 : last_row - sheet.start[0] + 1]:
                row[column] = rows[top][column]


def _format_cell(cell: object, request: ReadRequest) -> str:
    if not isinstance(cell, float):
        return str(cell).strip(SPACES)
    is_exact_integer = cell.is_integer() and abs(cell) < 1e16  # else an exponent shows that digits were lost
    return str(int(cell)) if is_exact_integer else repr(cell).replace(".", request.settings.decimal_mark)


def _require_within_limits(archive: zipfile.ZipFile, request: ReadRequest) -> None:
    """Check the size first: calamine loads a sheet as a dense matrix, so one distant cell can exhaust memory."""
    if (byte_count := sum(member.file_size for member in archive.infolist())) > MAX_UNCOMPRESSED_BYTES:
        raise InputError(
            f"{request.source_name} is a workbook of {byte_count / 2**30:.1f} GB uncompressed, and the limit is "
            f"{MAX_UNCOMPRESSED_BYTES // 2**30} GB. Save the sheet as CSV"
        )
    for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
        row_count, column_count = _measure_sheet(archive.open(name))
        if row_count * column_count > MAX_CELL_COUNT:
            raise InputError(
                f"{request.source_name} has a sheet of {row_count:,} rows by {column_count:,} columns, and the limit "
                f"is {MAX_CELL_COUNT:,} cells. Delete any cells far from the table, or save the sheet as CSV"
            )


def _measure_sheet(xml: IO[bytes]) -> tuple[int, int]:
    chunk = xml.read(2**22)
    row_count, column_count = _compute_extent(_DECLARED_EXTENT.findall(chunk[:4096]))
    if not 0 < row_count * column_count <= MAX_CELL_COUNT:  # that extent includes formatted empty cells
        row_count = column_count = 0
        while chunk and row_count * column_count <= MAX_CELL_COUNT:
            last_row, last_column = _compute_extent(_FILLED_CELL.findall(chunk))
            row_count, column_count = max(row_count, last_row), max(column_count, last_column)
            chunk = (next_chunk := xml.read(2**22)) and chunk[-200:] + next_chunk
    return row_count, column_count


def _compute_extent(references: list[tuple[bytes, bytes]]) -> tuple[int, int]:
    columns, rows = zip(*references, (b"", b"0"), strict=True)
    numbers = (sum((letter - 64) * 26**i for i, letter in enumerate(column[::-1])) for column in set(columns))
    return max(map(int, rows)), max(numbers)
