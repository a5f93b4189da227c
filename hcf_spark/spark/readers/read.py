"""Read any source as a Spark DataFrame."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql.types import DataType, StructType

from hcf_spark.errors import InputError
from hcf_spark.readers import read as local
from hcf_spark.readers import sources
from hcf_spark.readers.columns import find_nested_fields
from hcf_spark.readers.request import ReadRequest
from hcf_spark.spark.failures import SPARK_ERRORS, extract_cause, suppress_error_logs
from hcf_spark.spark.readers.delta import read_catalog_table, read_delta_table
from hcf_spark.spark.readers.remote import read_remote
from hcf_spark.spark.readers.upload import upload_tables
from hcf_spark.spark.workspace import Workspace
from hcf_spark.summary import Source
from hcf_spark.system.paths import escape_glob, parse_catalog_name


def read_table(
    source: local.TableLike, request: ReadRequest, workspace: Workspace
) -> tuple[DataFrame, Source]:
    """Return the rows of a frame, path, URI or catalog table, and the source's description."""
    try:
        with local.translate_read_errors(source):
            table, description = _read_source(source, request, workspace)
    except SPARK_ERRORS as error:
        if executor_error := re.search(r"hcf_spark\.errors\.InputError: (.*)", str(error)):
            raise InputError(executor_error[1]) from None
        raise InputError(f"cannot read {source}: {extract_cause(error)}") from None
    for name, path in find_nested_fields(table.schema, _list_fields, request):
        table = table.withColumn(name, table[".".join("`{}`".format(key.replace("`", "``")) for key in path)])
    return table, description


def _list_fields(type_: DataType) -> dict[str, DataType]:
    return {field.name: field.dataType for field in type_.fields} if isinstance(type_, StructType) else {}


def _read_source(source: Any, request: ReadRequest, workspace: Workspace) -> tuple[DataFrame, Source]:
    if isinstance(source, str | Path):
        location, version = sources.split_version(source)
        if sources.is_table_name(location) and not sources.find_local_paths(location):
            return read_catalog_table(parse_catalog_name(location, 3) or location, version, workspace.spark)
        if location and not sources.find_local_paths(location):
            return read_remote(location, version, replace(request, source_name=str(source)), workspace)
        resolved = local.resolve_local_source(source)
        if not resolved.files:
            table, version = read_delta_table(resolved.location, version, request, workspace)
            return table, Source(resolved.location, "delta", version)
        if resolved.is_parquet and (scan := _scan_parquet(resolved, workspace)) is not None:
            fingerprint = sources.compute_fingerprint(resolved.files)
            return scan, Source(resolved.location, "parquet", fingerprint=fingerprint)
    elif local.requires_spark(source):
        if source.isStreaming:
            raise InputError("a streaming DataFrame cannot be audited: write it to a table, and pass that")
        return source, Source("DataFrame", "spark")
    tables, description = local.stream_table(source, request)
    return upload_tables(tables, workspace), description


def _scan_parquet(source: local.LocalSource, workspace: Workspace) -> DataFrame | None:
    """Return Spark's own scan, or None if it would not give the local reader's rows."""
    schema, *other_schemas = map(pq.read_schema, source.files)
    if all(map(schema.equals, other_schemas)):
        with suppress(*SPARK_ERRORS), suppress_error_logs():  # a rejected type, or a driver-only path
            reader = workspace.spark.read
            if len(source.paths) > 1:  # the `key=value` directories that a glob matches are columns too
                reader = reader.option("basePath", workspace.to_uri(os.path.commonpath(source.paths)))
            table = reader.parquet(*(workspace.to_uri(escape_glob(str(path))) for path in source.paths))
            if len(table.inputFiles()) == len(source.files):  # Spark skips plain subdirectories
                return table
    return None
