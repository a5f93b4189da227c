"""One version of a Delta table, read by deltalake. Its query engine applies deletion vectors and column mapping."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from hcf_spark.errors import InputError
from hcf_spark.readers.columns import convert_batches
from hcf_spark.readers.request import ReadRequest

if TYPE_CHECKING:
    from deltalake import DeltaTable


def open_delta(location: str, version: int | None) -> "DeltaTable":
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    try:
        table = DeltaTable(location, version=version)
        query_delta(table, "SELECT * FROM delta LIMIT 0")  # fails on a table feature that deltalake lacks
    except (DeltaError, OSError, pa.ArrowException) as error:
        prefix = "" if version is None else f"version {version} of "
        raise InputError(
            f"cannot read {prefix}the Delta table {location}: {str(error).strip().splitlines()[0]}. "
            "Check the version, or use a Spark session that has delta-spark"
        ) from None
    return table


def query_delta(table: "DeltaTable", query: str) -> pa.RecordBatchReader:
    """Run `query`, in which `table` is named `delta`."""
    from deltalake import QueryBuilder

    return pa.RecordBatchReader.from_stream(QueryBuilder().register("delta", table).execute(query))


def read_delta(table: "DeltaTable", request: ReadRequest) -> Iterator[pa.Table]:
    schema = pa.schema(table.schema().to_arrow())
    names = filter(request.is_needed, schema.names)
    columns = ", ".join('"{}"'.format(name.replace('"', '""')) for name in names)
    yield from convert_batches(query_delta(table, f"SELECT {columns or 1} FROM delta"), schema, request)
