"""Detect each file's format from its content, and read several parts as one table."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hcf_spark.errors import InputError
from hcf_spark.names import format_values, has_name, normalize_name
from hcf_spark.readers.columns import align_columns
from hcf_spark.readers.delimited import read_delimited
from hcf_spark.readers.json_lines import JSON_PREAMBLE, read_json
from hcf_spark.readers.parquet import PARQUET_SIGNATURE, read_parquet
from hcf_spark.readers.request import ReadRequest
from hcf_spark.readers.stata_spss import read_spss, read_stata
from hcf_spark.readers.streams import decompress_stream, get_encoding
from hcf_spark.readers.workbooks import read_workbook

Files = dict[str, Callable[[], io.BufferedReader]]  # the function that opens each file, by file name

ROW_NUMBER_COLUMN = "row"  # added to a wide table that lacks it, if it is named as the id column
_EMPTY_MESSAGE = "{} is empty: it has no header and 0 rows. Export the table again"
_SIGNATURES = {
    "parquet": PARQUET_SIGNATURE,
    "excel": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "stata": rb"<stata_dta>|[\x66-\x73][\x00-\x02]\x01",
    "spss": rb"\$FL[23]",
}
_TEXT_READERS: dict[str, Callable] = {"csv": read_delimited, "json": read_json, "excel": read_workbook}
_TYPED_READERS: dict[str, Callable] = {"parquet": read_parquet, "stata": read_stata, "spss": read_spss}


def detect_format(content: bytes, request: ReadRequest) -> str:
    """Return the format of a file that starts with `content`."""
    text = content[:4096].decode(get_encoding(request), errors="ignore")
    default = "json" if JSON_PREAMBLE.match(text) else "csv"
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, content)), default)


def read_files(files: Files, request: ReadRequest) -> tuple[Iterator[pa.Table], str]:
    """Return the rows of `files` and their format. Each table has all columns of those before it."""
    for _, _, file_format in _open_parts(files, request):
        tables = _read_parts(files, file_format, request)
        return _add_row_numbers(tables, request) if file_format in _TEXT_READERS else tables, file_format
    raise InputError(_EMPTY_MESSAGE.format(request.source_name))


def _open_parts(files: Files, request: ReadRequest) -> Iterator[tuple[str, io.BufferedReader, str]]:
    """Yield the name, decompressed content and format of each non-empty file."""
    for name, open_file in files.items():
        with open_file() as file:
            stream = decompress_stream(file, name)
            if content := stream.peek():
                yield name, stream, detect_format(content, request)


def _read_parts(files: Files, first_format: str, request: ReadRequest) -> Iterator[pa.Table]:
    schema = pa.schema([])
    for name, stream, file_format in _open_parts(files, request):
        if file_format != first_format and {file_format, first_format} != {"csv", "excel"}:
            raise InputError(
                f"{name} is {file_format}, but the first part is {first_format}: move other files elsewhere"
            )
        if file_format in _TYPED_READERS and len(files) > 1:
            raise InputError(
                f"{request.source_name} has {len(files)} files, but one is a whole table: name {name}"
            )
        read = (_TEXT_READERS | _TYPED_READERS)[file_format]
        for table in read(stream, replace(request, source_name=name)):
            keys = sorted(map(normalize_name, schema.names))
            if not keys or file_format == "json":  # a JSON part may lack any field
                added = [field for field in table.schema if normalize_name(field.name) not in keys]
                schema = pa.schema([*schema, *added])
            elif keys != sorted(map(normalize_name, table.schema.names)):
                raise InputError(
                    f"{name} has the columns {format_values(table.schema.names)}, but the first part has "
                    f"{format_values(schema.names)}. Give each part the same header, and move other files elsewhere"
                )
            yield align_columns(table, schema)
    if not schema:
        raise InputError(_EMPTY_MESSAGE.format(request.source_name))


def _add_row_numbers(tables: Iterable[pa.Table], request: ReadRequest) -> Iterator[pa.Table]:
    id_column, row_count = getattr(request.settings, f"{request.settings.wide_by}_col"), 0
    for table in tables:
        if request.is_wide and id_column == ROW_NUMBER_COLUMN and not has_name(table.schema.names, id_column):
            row_numbers = pa.array(np.arange(len(table)) + row_count + 1)
            table = table.append_column(id_column, row_numbers.cast(pa.string()))
        row_count += len(table)
        yield table
