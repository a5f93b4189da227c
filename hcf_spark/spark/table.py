"""A result table that is a Spark DataFrame."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from hcf_spark.engine.table import FrameFunction, ResultTable, build_query, run_query
from hcf_spark.spark.arrow import from_arrow, to_arrow
from hcf_spark.spark.executors import prepare_executors

_BATCH_ROWS = 2**14


@dataclass(frozen=True)
class SparkTable(ResultTable):
    rows: DataFrame
    is_distributed = True

    @property
    def column_names(self) -> list[str]:
        return self.rows.columns

    def filter(self, column: str, values: Sequence[Any]) -> "SparkTable":
        return SparkTable(self.rows.where(self.rows[column].isin(*values)))

    def with_constant(self, column: str, value: str) -> "SparkTable":
        others = (f"`{name}`" for name in self.column_names if name != column)
        return SparkTable(self.rows.select(F.lit(value).alias(column), *others))

    def iter_batches(self, order_by: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        schema = self.select(limit=0).schema
        # Spark returns timestamps in the machine's time zone, so they travel as integers.
        columns = [
            f"unix_micros(`{field.name}`)" if pa.types.is_timestamp(field.type) else f"`{field.name}`"
            for field in schema
        ]
        rows = iter(run_query(build_query(columns, order_by=order_by), rows=self).rows.toLocalIterator())
        while batch := list(islice(rows, _BATCH_ROWS)):
            yield pa.record_batch(list(map(pa.array, zip(*batch, strict=True), schema.types)), schema=schema)

    def fill_null(self, column: str, value: str) -> "SparkTable":
        return SparkTable(self.rows.fillna(value, [column]))

    def map_partitions(
        self, function: FrameFunction, key: str, partition_count: int, schema: pa.Schema
    ) -> pa.Table:
        prepare_executors(self.rows.sparkSession)
        rows = self.rows.withColumn("partition_id", F.pmod(F.xxhash64(key), F.lit(partition_count)))
        partitions = rows.repartition(partition_count, "partition_id").groupBy("partition_id")
        return to_arrow(partitions.applyInPandas(function, from_arrow_schema(schema)))

    def to_arrow(self) -> pa.Table:
        return to_arrow(self.rows)

    def _run_query(self, query: str, tables: Mapping[str, ResultTable]) -> "SparkTable":
        spark = self.rows.sparkSession
        frames: dict[str, Any] = {name: to_data_frame(table, spark) for name, table in tables.items()}
        return SparkTable(spark.sql(query, **frames))


def to_data_frame(table: ResultTable, spark: SparkSession) -> DataFrame:
    return table.rows if table.is_distributed else from_arrow(table.rows, spark)
