"""In-memory frames: pandas, and any library that exports an Arrow stream."""

import sys
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from hcf_spark.errors import InputError
from hcf_spark.readers.columns import build_table, convert_batches, format_objects
from hcf_spark.readers.request import ReadRequest


def is_dataframe_of(module_name: str, value: object) -> bool:
    """Return whether `value` is the module's `DataFrame`, without importing the module."""
    return isinstance(value, getattr(sys.modules.get(module_name), "DataFrame", ()))


def get_library_name(frame: object) -> str:
    return "pandas" if is_dataframe_of("pandas", frame) else type(frame).__module__.partition(".")[0]


def read_frame(frame: object, request: ReadRequest) -> Iterator[pa.Table]:
    if is_dataframe_of("pandas", frame):
        yield convert_pandas(frame, request)
        return
    try:
        reader = pa.RecordBatchReader.from_stream(frame)
    except (TypeError, pa.ArrowInvalid):
        raise InputError(
            f"cannot read a {get_library_name(frame)}.{type(frame).__name__}: pass a Spark, pandas, polars or "
            "pyarrow table, a path, or the name of a catalog table. Collect a lazy frame first"
        ) from None
    indices = request.find_needed_indices(reader.schema.names)
    yield from convert_batches((batch.select(indices) for batch in reader), reader.schema, request)


def convert_pandas(frame: Any, request: ReadRequest) -> pa.Table:
    """Convert a pandas frame, with the named levels of its index as columns."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = [(name, frame.index.get_level_values(name)) for name in levels] + list(frame.items())
    names = [str(name) for name, _ in columns]
    arrays = (_convert_series(columns[index][1]) for index in request.find_needed_indices(names))
    return build_table(names, arrays, len(frame), request)


def _convert_series(series: Any) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # mixed objects, such as the ids 7 and "a7"
        return format_objects(series.astype(object).where(series.notna(), None))
