"""Delta tables in a session without delta-spark: Spark reads and writes Parquet files, `deltalake` the log."""

import json
from collections.abc import Iterable

from deltalake import Schema
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from hcf_spark.engine.table import ResultTable
from hcf_spark.errors import OutputError
from hcf_spark.spark.filesystem import list_files, to_spark_uri
from hcf_spark.spark.platform import get_platform
from hcf_spark.spark.table import SparkTable
from hcf_spark.spark.workspace import Workspace
from hcf_spark.storage.delta import DirectoryTables, Scan, create_data_directory_name, list_data_files
from hcf_spark.system.paths import escape_glob, is_uri


class SparkDirectoryTables(DirectoryTables):
    def __init__(self, spark: SparkSession, location: str) -> None:
        super().__init__(location)
        self._spark = spark

    def check_writable(self, names: Iterable[str]) -> None:
        platform, is_local = get_platform(self._spark), not is_uri(self.location)
        if is_local:
            super().check_writable(names)
        can_remove_files = not platform.is_databricks and (platform.has_jvm or is_local)
        if can_remove_files and not (is_local and platform.has_shared_disk):
            with Workspace(
                self._spark, self.location, "choose an output that every machine can write to"
            ) as workspace:
                workspace.check_shared()

    def write(self, name: str, table: ResultTable, run_id: str | None, replace: bool) -> int:
        if not table.is_distributed:
            return super().write(name, table, run_id, replace)
        subdirectory = create_data_directory_name(run_id)
        directory = f"{self.location}/{name}/{subdirectory}"
        table.rows.drop("run_id").write.parquet(to_spark_uri(self._spark, directory))
        if not (paths := [f"{subdirectory}/{file}" for file in self._list_files(directory)]):
            raise OutputError(
                f"the executors' files are not in {directory}: choose a directory that they share"
            )
        return self._commit_files(name, paths, Schema.from_json(table.rows.schema.json()), run_id, replace)

    def read(self, name: str, scan: Scan) -> ResultTable:
        table = self._open_table(name, scan.version)
        schema = StructType.fromJson(json.loads(table.schema().to_json()))
        paths = [
            to_spark_uri(self._spark, f"{self.location}/{name}/{path}")
            for path in list_data_files(table, scan.run_ids)
        ]
        if not paths:
            nulls = (F.lit(None).cast(field.dataType).alias(field.name) for field in schema)
            return apply_scan(self._spark.range(0).select(*nulls), scan)
        rows = self._spark.read.schema(schema).parquet(*map(escape_glob, paths), recursiveFileLookup=True)
        run_id = F.regexp_extract("_metadata.file_path", ".*/run_id=([^/]+)/", 1)
        return apply_scan(rows.withColumn("run_id", run_id), scan)

    def _list_files(self, directory: str) -> list[str]:
        return (
            list(list_files(self._spark, directory)) if is_uri(directory) else super()._list_files(directory)
        )


def apply_scan(rows: DataFrame, scan: Scan) -> SparkTable:
    """Filter `rows` by `scan.write_ids`, and select the columns of `scan`."""
    stored = rows.columns
    nulls = {field.name: F.lit(None).cast(field.type) for field in scan.fields if field.name not in stored}
    if scan.write_ids is not None:
        rows = rows.where(F.col("write_id").isin(*scan.write_ids))
    return SparkTable(
        rows.select(*(nulls.get(name, F.col(f"`{name}`")).alias(name) for name in scan.list_columns(stored)))
    )
