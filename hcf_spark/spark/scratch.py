"""The location of temporary tables: the setting `scratch`, or else a private default."""

import tempfile
from contextlib import suppress
from pathlib import Path

from pyspark.sql import SparkSession

from hcf_spark.errors import OutputError
from hcf_spark.spark.failures import SPARK_ERRORS
from hcf_spark.spark.filesystem import find_hdfs_home, supports_permissions
from hcf_spark.spark.platform import get_platform
from hcf_spark.system.paths import VOLUMES, is_uri, parse_catalog_name, to_absolute_path

REMEDY = (
    "set `scratch` (--scratch) to a directory, volume or catalog schema that every machine can write to "
    "and that only those who may see the ratings can read"
)


def find_schema(spark: SparkSession, location: str) -> str | None:
    """Return the SQL identifier of `location` if it is a catalog schema rather than a directory."""
    if (name := parse_catalog_name(location, 2)) and not Path(location).exists():
        with suppress(*SPARK_ERRORS):
            return name if spark.catalog.databaseExists(name) else None
    return None


def resolve_scratch(spark: SparkSession, scratch: str | None) -> tuple[str, bool]:
    """Return the scratch location, and whether it is a catalog schema."""
    platform, location = get_platform(spark), scratch or find_private_scratch(spark)
    schema = find_schema(spark, location)
    # Plain files in a schema's directory bypass the metastore, and can be removed without the catalog.
    if schema and (
        platform.is_databricks or not platform.has_jvm or not (location := _get_schema_uri(spark, schema))
    ):
        return schema, True
    directory = to_absolute_path(location)
    if is_uri(directory):
        if not platform.has_jvm:
            raise OutputError(f"a Spark Connect client cannot remove files from {directory}: {REMEDY}")
    elif platform.is_databricks and not (platform.has_shared_disk or directory.startswith(VOLUMES)):
        raise OutputError(f"{directory} would be in DBFS, which every user can read: {REMEDY}")
    return directory, False


def find_private_scratch(spark: SparkSession, output: str | None = None) -> str:
    """Return a directory that the machines may share, and that supports owner-only subdirectories."""
    platform = get_platform(spark)
    if platform.has_shared_disk:
        return tempfile.gettempdir()
    if not platform.is_databricks:
        if platform.has_jvm and (home := find_hdfs_home(spark)):
            return home
        schema = find_schema(spark, output) if output else f"`{spark.catalog.currentDatabase()}`"
        location = _get_schema_uri(spark, schema) if schema else output
        if location and supports_permissions(spark, directory := to_absolute_path(location)):
            return directory
    raise OutputError(
        f"temporary tables hold the ratings, and no private location was found for them: {REMEDY}"
    )


def _get_schema_uri(spark: SparkSession, schema: str) -> str:
    return spark.catalog.getDatabase(schema).locationUri
