"""Read any local source as Arrow."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from hcf_spark.errors import InputError
from hcf_spark.readers import sources
from hcf_spark.readers.columns import align_columns
from hcf_spark.readers.delta import open_delta, query_delta, read_delta
from hcf_spark.readers.files import detect_format, read_files
from hcf_spark.readers.frames import get_library_name, is_dataframe_of, read_frame
from hcf_spark.readers.parquet import PARQUET_SIGNATURE, read_parquet_files
from hcf_spark.readers.request import ReadRequest
from hcf_spark.readers.streams import decompress_stream, get_encoding
from hcf_spark.summary import Source
from hcf_spark.system.spark_status import find_active_session

_SAMPLE_BYTES = 4 * 2**20
_BYTES_PER_ROW = 16  # a low figure for a workbook, Stata or SPSS file, so that the estimate is high


class Frame(Protocol):
    """A DataFrame of Spark, pandas or polars, or an Arrow table."""

    @property
    def columns(self) -> Any: ...


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


TableLike: TypeAlias = Frame | ArrowStream | str | Path


class LocalSource(NamedTuple):
    location: str
    version: int | None
    paths: list[Path]
    files: list[Path]  # empty for a Delta table
    is_parquet: bool


def is_frame(value: object) -> bool:
    """Return whether `value` is a table, rather than the name of one."""
    return hasattr(type(value), "columns") or hasattr(value, "__arrow_c_stream__")


def requires_spark(source: object) -> bool:
    """Return whether `source` is a Spark DataFrame, or a name that only Spark can resolve."""
    if not isinstance(source, str | Path):
        return any(is_dataframe_of(name, source) for name in ("pyspark.sql", "pyspark.sql.connect.dataframe"))
    is_local = sources.find_local_paths(sources.split_version(source)[0])
    # A running session's default file system may not be the local one.
    return not is_local and (sources.may_be_remote(source) or find_active_session() is not None)


def read_table(source: TableLike, request: ReadRequest) -> tuple[pa.Table, Source]:
    """Return the rows of a local source, and its description. Columns that are not needed have the null type."""
    with translate_read_errors(source):
        stream, description = stream_table(source, request)
        tables = list(stream)
    return pa.concat_tables(align_columns(table, tables[-1].schema) for table in tables), description


def stream_table(source: TableLike, request: ReadRequest) -> tuple[Iterator[pa.Table], Source]:
    """Return the rows as one or more tables, of which the last has every column, and the source's description."""
    if not isinstance(source, str | Path):
        return read_frame(source, request), Source("DataFrame", get_library_name(source))
    get_encoding(request)  # an invalid setting is reported for every format
    location, version, paths, files, is_parquet = resolve_local_source(source)
    if not files:
        table = open_delta(location, version)
        return read_delta(table, request), Source(location, "delta", table.version())
    if is_parquet:
        tables, file_format = read_parquet_files(paths, files, request), "parquet"
    else:
        openers: Any = {str(file): partial(file.open, "rb") for file in files}
        tables, file_format = read_files(openers, replace(request, source_name=str(source)))
    return tables, Source(location, file_format, fingerprint=sources.compute_fingerprint(files))


def resolve_local_source(source: str | Path) -> LocalSource:
    location, version = sources.split_version(source)
    if not (paths := sources.find_local_paths(location)):
        raise sources.build_not_found_error(location)
    location = str(paths[0]) if len(paths) == 1 else location
    if Path(location, sources.DELTA_LOG).is_dir():
        return LocalSource(location, version, paths, [], is_parquet=False)
    sources.require_no_version(location, version)
    if not (files := sources.list_data_files(paths)):
        raise InputError(f"the directory {location} holds no files: give the path of the table")
    with files[0].open("rb") as file:
        is_parquet = file.read(4) == PARQUET_SIGNATURE
    for directory in {parent for file in files for parent in file.parents} if is_parquet else ():
        if (directory / sources.DELTA_LOG).is_dir():
            raise sources.build_delta_files_error(location, directory)
    return LocalSource(location, version, paths, files, is_parquet)


@contextmanager
def translate_read_errors(source: object) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        name = source if isinstance(source, str | Path) else "the DataFrame"
        raise InputError(f"cannot read {name}: {str(error).splitlines()[0]}") from None


def estimate_row_count(source: TableLike, request: ReadRequest) -> int:
    """Estimate a local source's rows, or a wide table's cells, from metadata or a sample.

    An Arrow stream without a length gives 0, because it can be read only once.
    """
    with translate_read_errors(source):
        if not isinstance(source, str | Path):
            row_count, column_count = (
                getattr(source, "shape", (0, 0)) if hasattr(source, "columns") else (0, 0)
            )
        elif not (local := resolve_local_source(source)).files:
            table = open_delta(local.location, local.version)
            row_count = query_delta(table, "SELECT count(*) FROM delta").read_all()[0][0].as_py()
            column_count = len(table.schema().fields)
        elif local.is_parquet:
            footers = list(map(pq.read_metadata, local.files))
            row_count, column_count = sum(footer.num_rows for footer in footers), footers[0].num_columns
        else:
            return _estimate_from_sample(local.files, request)
    return row_count * column_count if request.is_wide else row_count


def _estimate_from_sample(files: list[Path], request: ReadRequest) -> int:
    sizes = {file: file.stat().st_size for file in files}
    largest = max(files, key=sizes.__getitem__)
    with largest.open("rb") as file:
        stream = decompress_stream(file, str(largest))
        sample = stream.read(_SAMPLE_BYTES)
        bytes_read = file.tell() if len(sample) == _SAMPLE_BYTES else sizes[largest]
    text = sample.decode(get_encoding(request), errors="ignore")
    match detect_format(sample, request):
        case "csv":
            count = sum(map(text.count, ",;\t| \n")) if request.is_wide else len(text.splitlines())
        case "json":  # the first key occurs once in each row
            count = text.count('":' if request.is_wide else re.findall(r'"[^"]*"?', text[:4096])[0])
        case _:
            count = len(sample) // _BYTES_PER_ROW
    return count * sum(sizes.values()) // max(bytes_read, 1)
