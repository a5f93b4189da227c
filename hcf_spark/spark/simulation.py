"""Simulated tables as DataFrames, for outputs that only Spark can write."""

from collections.abc import Iterator
from math import ceil

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from hcf_spark.errors import OutputError
from hcf_spark.simulate.marketplace import Marketplace
from hcf_spark.simulate.world import Simulation
from hcf_spark.spark.arrow import from_arrow
from hcf_spark.spark.failures import WRITE_ERRORS, extract_cause
from hcf_spark.spark.filesystem import list_files
from hcf_spark.spark.session import get_session

_CHUNKS_PER_TASK = 8
_SCHEMAS = {
    "ratings": "evaluator bigint, item bigint, rating double, treated bigint, region bigint",
    "truth": "evaluator bigint, theta double, region bigint",
}


def generate_frame(spark: SparkSession, design: Simulation, table_name: str) -> DataFrame:
    """Return `ratings` or `truth`. A marketplace is generated on the executors each time that it is read."""
    if not isinstance(design, Marketplace):
        return from_arrow(design.world().to_arrow(table_name), spark)

    def generate_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for index in batch["id"].to_pylist():
                yield from design.generate_chunk(index).to_arrow(table_name).to_batches()

    task_count = max(ceil(design.chunk_count / _CHUNKS_PER_TASK), min(design.chunk_count, 8))
    indices = spark.range(design.chunk_count, numPartitions=task_count)
    return indices.mapInArrow(generate_batches, _SCHEMAS[table_name])  # type: ignore[arg-type]


def write_with_spark(design: Simulation, uris: dict[str, str], file_format: str) -> None:
    """Write each table to its URI, unless one of them holds files."""
    spark = get_session()
    try:
        if uri := next((uri for uri in uris.values() if list_files(spark, uri)), None):
            raise OutputError(
                f"{uri} exists, and is never overwritten: remove it or choose another directory"
            )
        for table_name, uri in uris.items():
            generate_frame(spark, design, table_name).write.save(uri, format=file_format, header=True)
    except WRITE_ERRORS as error:
        problem = f"cannot write to {uris['ratings'].rpartition('/')[0]}: {extract_cause(error)}"
        raise OutputError(f"{problem} Choose another directory") from None
