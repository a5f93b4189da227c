"""Delta and catalog tables as DataFrames."""

import json
from contextlib import suppress

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from hcf_spark.readers.delta import open_delta, read_delta
from hcf_spark.readers.request import ReadRequest
from hcf_spark.readers.sources import build_not_found_error
from hcf_spark.spark.platform import get_platform
from hcf_spark.spark.readers.upload import upload_tables
from hcf_spark.spark.workspace import Workspace
from hcf_spark.summary import Source
from hcf_spark.system.paths import escape_glob, is_uri


def read_delta_table(
    location: str, version: int | None, request: ReadRequest, workspace: Workspace
) -> tuple[DataFrame, int]:
    """Return the rows of `version`, by default the latest, and its number."""
    spark, platform = workspace.spark, get_platform(workspace.spark)
    if platform.has_delta:
        uri = workspace.to_uri(location)
        if version is None:
            version = _find_latest_version("delta.`{}`".format(uri.replace("`", "``")), spark)
        return spark.read.format("delta").option("versionAsOf", version).load(uri), version
    table = open_delta(location, version)
    # Deletion vectors and column mapping need a later protocol, and partition values are only in the log.
    is_plain = table.protocol().min_reader_version == 1 and not table.metadata().partition_columns
    files = table.file_uris() if is_plain and (platform.has_shared_disk or is_uri(location)) else []
    if not files or any("%" in file for file in files):
        return upload_tables(read_delta(table, request), workspace), table.version()
    reader = spark.read.schema(StructType.fromJson(json.loads(table.schema().to_json())))
    return reader.parquet(*(workspace.to_uri(escape_glob(file)) for file in files)), table.version()


def read_catalog_table(name: str, version: int | None, spark: SparkSession) -> tuple[DataFrame, Source]:
    if not spark.catalog.tableExists(name):
        raise build_not_found_error(name)
    if version is None and get_platform(spark).has_delta:
        with suppress(AnalysisException):  # a view, or a table in another format
            version = _find_latest_version(name, spark)
    if version is None:
        return spark.table(name), Source(name, "table")
    return spark.sql(f"SELECT * FROM {name} VERSION AS OF {version}"), Source(name, "delta", version)


def _find_latest_version(table_name: str, spark: SparkSession) -> int:
    return spark.sql(f"DESCRIBE HISTORY {table_name} LIMIT 1").collect()[0]["version"]
