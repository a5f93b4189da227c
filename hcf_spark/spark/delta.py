"""The output's Delta tables in a Spark session, and their delta-spark implementation."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from hcf_spark.engine.table import ResultTable
from hcf_spark.errors import OutputError
from hcf_spark.schema import to_ddl
from hcf_spark.spark.delta_files import SparkDirectoryTables, apply_scan
from hcf_spark.spark.failures import SPARK_ERRORS
from hcf_spark.spark.filesystem import list_files, restrict_spill_directories, to_spark_uri
from hcf_spark.spark.platform import get_platform
from hcf_spark.spark.scratch import find_schema
from hcf_spark.spark.table import to_data_frame
from hcf_spark.storage.delta import DAMAGED, DeltaTables, Fields, Scan, build_run_predicate, retry_conflicts
from hcf_spark.system.paths import VOLUMES, is_uri, to_absolute_path
from hcf_spark.system.temporary import create_temporary_name

_UNREADABLE_FILE = re.compile("FAILED_READ_FILE|is not a Parquet file|FileNotFoundException")


def needs_session(spark: SparkSession, out: str | Path) -> bool:
    """Return whether `out` must be accessed through `spark`. A plain local session adds nothing to a directory."""
    platform = get_platform(spark)
    return (
        platform.has_delta
        or not platform.has_shared_disk
        or bool(isinstance(out, str) and find_schema(spark, out))
    )


def open_tables(spark: SparkSession, out: str | Path) -> DeltaTables:
    """Return the tables of the directory or catalog schema `out`. A `Path` is always a directory."""
    restrict_spill_directories(spark)
    platform, schema = get_platform(spark), find_schema(spark, out) if isinstance(out, str) else None
    is_name = isinstance(out, str) and re.fullmatch(r"\w+|[\w-]+\.[\w-]+", out) and not Path(out).exists()
    if is_name and not schema and (platform.is_databricks or not platform.has_shared_disk):
        # As a directory, a mistyped schema would put the results on an ephemeral machine.
        raise OutputError(f"there is no schema {out}: create it, or give a directory by its full path")
    if platform.has_delta:
        return DeltaSparkTables(spark, schema or to_absolute_path(str(out)), in_catalog=bool(schema))
    if schema:
        raise OutputError(
            f"{out} is a catalog schema, and Delta tables in one need delta-spark: add it to the session, "
            f"or name a directory, such as ./{out}"
        )
    return SparkDirectoryTables(spark, to_absolute_path(str(out)))


class DeltaSparkTables(DeltaTables):
    def __init__(self, spark: SparkSession, location: str, in_catalog: bool) -> None:
        self.location = location
        self._spark = spark
        self._in_catalog = in_catalog

    def get_properties(self, name: str) -> Mapping[str, str] | None:
        if self._in_catalog and not self._spark.catalog.tableExists(self._get_identifier(name)):
            return None
        try:
            rows = self._spark.sql(f"SHOW TBLPROPERTIES {self._get_identifier(name)}").collect()
        except AnalysisException:
            if self._in_catalog:
                raise
            rows = []
        exists = self._in_catalog or rows or list_files(self._spark, f"{self.location}/{name}")
        return {row["key"]: row["value"] for row in rows} if exists else None

    def check_writable(self, names: Iterable[str]) -> None:
        self._check_private()
        if self._in_catalog:
            probe_table = f"{self.location}.{create_temporary_name()}"
            self._spark.sql(f"CREATE TABLE {probe_table} (id bigint) USING delta")
            self._spark.sql(f"DROP TABLE {probe_table}")
        else:
            SparkDirectoryTables(self._spark, self.location).check_writable(names)

    def create(self, name: str, fields: Fields, properties: Mapping[str, str]) -> None:
        self._check_private()
        statement = (
            f"CREATE TABLE IF NOT EXISTS {self._get_identifier(name)} ({to_ddl(fields)}) USING delta "
            f"{'PARTITIONED BY (run_id)' if fields[0].name == 'run_id' else ''} "
            f"TBLPROPERTIES ({', '.join(f'{key!r} = {value!r}' for key, value in properties.items())})"
        )
        retry_conflicts(lambda: self._spark.sql(statement))

    def write(self, name: str, table: ResultTable, run_id: str | None, replace: bool) -> int:
        self._check_private()
        rows, predicate = to_data_frame(table, self._spark), build_run_predicate(run_id)
        if self._in_catalog:  # `saveAsTable` cannot replace rows on Spark 3.5.6
            target = rows.writeTo(self._get_identifier(name)).option("mergeSchema", "true")
            retry_conflicts(lambda: target.overwrite(F.expr(predicate)) if replace else target.append())
        else:
            options = {"replaceWhere": predicate} if replace else {}
            writer = rows.write.format("delta").options(mergeSchema="true", **options)
            retry_conflicts(
                lambda: writer.save(self._get_uri(name), mode="overwrite" if replace else "append")
            )
        return self._spark.sql(f"DESCRIBE HISTORY {self._get_identifier(name)} LIMIT 1").collect()[0][
            "version"
        ]

    def read(self, name: str, scan: Scan) -> ResultTable:
        as_of = "" if scan.version is None else f" VERSION AS OF {scan.version}"
        rows = self._spark.sql(f"SELECT * FROM {self._get_identifier(name)}{as_of}")
        return apply_scan(rows.where(F.col("run_id").isin(*scan.run_ids)), scan)

    def read_records(self, name: str, run_id: str | None = None) -> list[dict[str, Any]]:
        table = self._spark.table(self._get_identifier(name))
        try:
            return [
                row.asDict()
                for row in (table.where(build_run_predicate(run_id)) if run_id else table).collect()
            ]
        except SPARK_ERRORS as error:
            if "run_id" not in table.columns or not _UNREADABLE_FILE.search(str(error)):
                raise
        if run_id:
            return [{"run_id": run_id, DAMAGED: True}]
        run_ids = set(re.findall(".*/run_id=([^/]+)/", "\n".join(table.inputFiles())))
        records = (record for run_id in run_ids for record in self.read_records(name, run_id))
        return sorted(records, key=lambda record: DAMAGED not in record)

    def _check_private(self) -> None:
        is_explicit = self._in_catalog or is_uri(self.location) or self.location.startswith(VOLUMES)
        if get_platform(self._spark).is_databricks and not is_explicit:
            raise OutputError(
                f"the output {self.location} would be in the DBFS root, which every user can read: "
                f"name a catalog schema, a volume under {VOLUMES}, or a URI"
            )

    def _get_uri(self, name: str) -> str:
        return to_spark_uri(self._spark, f"{self.location}/{name}")

    def _get_identifier(self, name: str) -> str:
        return (
            f"{self.location}.{name}"
            if self._in_catalog
            else f"delta.`{self._get_uri(name).replace('`', '``')}`"
        )
