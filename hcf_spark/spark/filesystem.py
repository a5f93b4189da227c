"""Directories on the local file system or a Hadoop one. PySpark reaches the latter only through Py4J."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from hcf_spark.spark.failures import get_error_condition
from hcf_spark.spark.platform import get_platform
from hcf_spark.system.paths import escape_glob, find_existing_ancestor, is_uri
from hcf_spark.system.temporary import OWNER_ONLY, create_private_directory, is_stale

_SCHEMES_WITH_PERMISSIONS = ("hdfs:", "viewfs:")


def create_scratch_directory(spark: SparkSession, directory: str) -> None:
    """Create an owner-only directory, and remove its stale temporary siblings."""
    if is_uri(directory):
        file_system, path = _resolve_hadoop_path(spark, directory)
        file_system.mkdirs(
            path, _get_jvm(spark).org.apache.hadoop.fs.permission.FsPermission(f"{OWNER_ONLY:o}")
        )
        for entry in file_system.listStatus(path.getParent()):
            if is_stale(entry.getPath().getName()):
                with suppress(Exception):  # it may be another user's
                    file_system.delete(entry.getPath(), True)
    else:
        create_private_directory(Path(directory))
    platform = get_platform(spark)
    if (
        platform.has_jvm and not platform.is_databricks
    ):  # the JVM removes it if Python is killed or spark-submit is stopped
        file_system, path = _resolve_hadoop_path(spark, directory)
        file_system.deleteOnExit(path)


def remove_directory(spark: SparkSession, directory: str) -> None:
    if is_uri(directory):
        file_system, path = _resolve_hadoop_path(spark, directory)
        file_system.delete(path, True)
    else:
        shutil.rmtree(directory, ignore_errors=True)


def supports_permissions(spark: SparkSession, directory: str) -> bool:
    """Return whether permissions take effect. Object stores and some mounts accept and ignore them."""
    if is_uri(directory):
        return get_platform(spark).has_jvm and directory.startswith(_SCHEMES_WITH_PERMISSIONS)
    with suppress(OSError), tempfile.TemporaryDirectory(dir=find_existing_ancestor(Path(directory))) as probe:
        return Path(probe).stat().st_mode & 0o777 == OWNER_ONLY
    return False


def find_hdfs_home(spark: SparkSession) -> str | None:
    """Return the user's home directory, if the default file system is HDFS and has one."""
    default_uri = spark._jsc.hadoopConfiguration().get("fs.defaultFS")
    if not default_uri.startswith(_SCHEMES_WITH_PERMISSIONS):
        return None
    file_system, _ = _resolve_hadoop_path(spark, f"{default_uri.rstrip('/')}/")
    home = file_system.getHomeDirectory()
    return home.toString() if file_system.exists(home) else None


def restrict_spill_directories(spark: SparkSession) -> None:
    """Make a local master's shuffle directories owner-only. Spark has no setting for their permissions."""
    platform = get_platform(spark)
    if (
        not platform.has_shared_disk or platform.is_databricks
    ):  # a cluster manager gives executors private ones
        return
    # Py4J cannot list the methods of Spark 4.3's SparkEnv, since one names a missing class: use a method handle.
    lang = _get_jvm(spark).java.lang
    return_type = lang.invoke.MethodType.methodType(
        lang.Class.forName("org.apache.spark.storage.BlockManager")
    )
    env_class = lang.Class.forName("org.apache.spark.SparkEnv")
    getter = lang.invoke.MethodHandles.publicLookup().findVirtual(env_class, "blockManager", return_type)
    for directory in getter.invokeWithArguments([spark._jsc.sc().env()]).diskBlockManager().localDirs():
        Path(directory.getPath()).chmod(OWNER_ONLY)


def to_spark_uri(spark: SparkSession, path: str) -> str:
    """Qualify an absolute path so that it does not depend on the cluster's default file system."""
    platform = get_platform(spark)
    return path if is_uri(path) or platform.is_databricks or not platform.has_jvm else f"file:{path}"


def list_files(spark: SparkSession, directory: str) -> dict[str, int]:
    """Return file sizes by name, recursively, without the markers and logs that Spark skips."""
    if not is_uri(directory):
        root = Path(directory)
        return {
            path.name: path.stat().st_size
            for path in (root, *root.rglob("*"))
            if path.is_file()
            and not any(part.startswith(("_", ".")) for part in path.relative_to(root).parts)
        }
    try:
        files = spark.read.load(escape_glob(directory), format="binaryFile", recursiveFileLookup=True)
        return {path.rpartition("/")[2]: size for path, size in files.select("path", "length").collect()}
    except AnalysisException as error:
        if get_error_condition(error) == "PATH_NOT_FOUND":
            return {}
        raise


def _resolve_hadoop_path(spark: SparkSession, directory: str) -> tuple[Any, Any]:
    path = _get_jvm(spark).org.apache.hadoop.fs.Path(directory if is_uri(directory) else f"file:{directory}")
    return path.getFileSystem(spark._jsc.hadoopConfiguration()), path


def _get_jvm(spark: SparkSession) -> Any:
    return spark._jvm
