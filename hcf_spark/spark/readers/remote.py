"""Paths that only Spark can resolve, such as those of an object store."""

import io
from contextlib import suppress
from functools import partial

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from hcf_spark.errors import InputError
from hcf_spark.readers import sources
from hcf_spark.readers.files import Files, detect_format, read_files
from hcf_spark.readers.request import ReadRequest
from hcf_spark.spark.failures import SPARK_ERRORS, get_error_condition, suppress_error_logs
from hcf_spark.spark.readers.delta import read_delta_table
from hcf_spark.spark.readers.distributed import parse_parquet_files, parse_text_files
from hcf_spark.spark.readers.upload import upload_tables
from hcf_spark.spark.workspace import Workspace
from hcf_spark.summary import Source
from hcf_spark.system.paths import escape_glob

MAX_FETCHED_BYTES = 64 * 2**20
_SAMPLE_LINE_COUNT = 2000


def read_remote(
    location: str, version: int | None, request: ReadRequest, workspace: Workspace
) -> tuple[DataFrame, Source]:
    """Read Delta, Parquet and large text on the executors. Fetch other files to the driver, which reads any format."""
    spark = workspace.spark
    if delta_uri := _find_delta_uri(location, spark):
        table, version = read_delta_table(delta_uri, version, request, workspace)
        return table, Source(location, "delta", version)
    if (files := _list_files(location, spark)) is None:
        raise sources.build_not_found_error(location)
    sources.require_no_version(location, version)
    digest = "lower(hex(bit_xor(xxhash64(path, length, modificationTime))))"
    [(fingerprint, first_path, byte_count)] = files.selectExpr(digest, "min(path)", "sum(length)").collect()
    if first_path is None:
        raise InputError(f"{location} holds no files, or only empty ones: give the path of the table")
    has_partitions = len(files.columns) > 4  # `binaryFile` has four columns of its own
    contents: dict[str, bytes] = {}
    if byte_count <= MAX_FETCHED_BYTES and not has_partitions and not first_path.endswith(".parquet"):
        contents = dict(sorted(files.select("path", "content").collect()))
    sample = contents.get(first_path) or _read_first_lines(first_path, spark)
    if (file_format := detect_format(bytes(sample[:4096]), request)) == "parquet":
        _require_outside_delta(location, first_path, spark)
        table = _read_parquet(location, files, request, workspace)
    elif contents:
        openers: Files = {path: partial(_open_bytes, data) for path, data in contents.items()}
        tables, file_format = read_files(openers, request)
        table = upload_tables(tables, workspace)
    else:
        table = parse_text_files(location, sample, request, workspace)
    return table, Source(location, file_format, fingerprint=fingerprint)


def _open_bytes(content: bytes) -> io.BufferedReader:
    return io.BufferedReader(io.BytesIO(content))


def _list_files(location: str, spark: SparkSession) -> DataFrame | None:
    try:
        files = spark.read.format("binaryFile").load(location)
        return files if files.columns else None  # Spark Connect resolves the path only now
    except AnalysisException as error:
        if get_error_condition(error) != "PATH_NOT_FOUND":
            raise
        return None


def _find_delta_uri(location: str, spark: SparkSession) -> str | None:
    """Return the full URI if `location` is a Delta table. Without a scheme, only Spark knows its file system."""
    log_files = _list_files(f"{location.rstrip('/')}/{sources.DELTA_LOG}", spark)
    rows = [] if log_files is None else log_files.select("path").take(1)
    return rows[0].path.rpartition(f"/{sources.DELTA_LOG}/")[0] if rows else None


def _require_outside_delta(location: str, path: str, spark: SparkSession) -> None:
    while "/" in (path := path.rpartition("/")[0]).rstrip("/"):
        with suppress(*SPARK_ERRORS):  # the credentials may not cover a parent directory
            if _find_delta_uri(escape_glob(path), spark):
                raise sources.build_delta_files_error(location, path)


def _read_first_lines(path: str, spark: SparkSession) -> bytes:
    lines = spark.read.text(escape_glob(path)).selectExpr("CAST(value AS binary)").take(_SAMPLE_LINE_COUNT)
    return b"".join(line + b"\n" for (line,) in lines)


def _read_parquet(location: str, files: DataFrame, request: ReadRequest, workspace: Workspace) -> DataFrame:
    try:
        with suppress_error_logs():
            table = workspace.spark.read.parquet(location)
            return table.toDF(*table.columns)  # makes Spark Connect infer the schema now
    except SPARK_ERRORS as error:
        if "Illegal Parquet type" not in str(error):
            raise
    return parse_parquet_files(files, request, workspace)
