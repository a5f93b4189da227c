"""Conversion between Arrow tables on the driver and Spark DataFrames."""

from collections.abc import Callable, Iterator
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from hcf_spark.spark.workspace import Workspace
from hcf_spark.system.paths import escape_glob
from hcf_spark.system.temporary import create_temporary_directory

MAX_CHUNK_BYTES = 32 * 2**20  # the size at which an upload through the session starts a new chunk
_SUPPORTS_ARROW = hasattr(DataFrame, "toArrow")  # from Spark 4.0


def to_arrow(frame: DataFrame) -> pa.Table:
    """Collect a DataFrame of bounded size."""
    if _SUPPORTS_ARROW:
        return frame.toArrow()
    batches = frame._collect_as_arrow()  # type: ignore[operator]
    return pa.Table.from_batches(batches) if batches else to_arrow_schema(frame.schema).empty_table()


def from_arrow(table: pa.Table, spark: SparkSession) -> DataFrame:
    """Return an Arrow table in the driver's memory as a DataFrame."""
    rows = table if _SUPPORTS_ARROW else list(zip(*table.to_pydict().values(), strict=True))
    return spark.createDataFrame(rows, from_arrow_schema(table.schema, prefer_timestamp_ntz=True))


def upload_parquet(write: Callable[[Path], None], workspace: Workspace) -> DataFrame:
    """Return the rows that `write` stores in a local directory, as Parquet files of one schema."""
    spark = workspace.spark
    if directory := workspace.create_shared_directory():
        write(directory)
        schema = from_arrow_schema(pq.read_schema(next(directory.iterdir())), prefer_timestamp_ntz=True)
        return spark.read.schema(schema).parquet(workspace.to_uri(escape_glob(str(directory))))
    with (
        create_temporary_directory() as directory
    ):  # inaccessible to executors, so send it through the session
        write(directory)
        chunks = _iter_chunks(sorted(directory.iterdir()))
        frames = (workspace.materialize(from_arrow(chunk, spark)) for chunk in chunks)
        return reduce(lambda first, second: first.union(second), frames)


def _iter_chunks(files: list[Path]) -> Iterator[pa.Table]:
    batches: list[pa.RecordBatch] = []
    for file in files:
        with pq.ParquetFile(file) as reader:
            for batch in reader.iter_batches():
                if sum(buffered.nbytes for buffered in batches) >= MAX_CHUNK_BYTES:
                    yield pa.Table.from_batches(batches)
                    batches = []
                batches.append(batch)
    yield pa.Table.from_batches(batches) if batches else pq.read_schema(files[0]).empty_table()
