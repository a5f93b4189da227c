"""Temporary tables: the only mechanism that truncates lineage.

A written table, unlike a cache or a local checkpoint, survives a lost executor, exists on serverless
compute, and fixes the rows of a nondeterministic input.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from threading import RLock
from typing import Self

from pyspark.sql import DataFrame, SparkSession

from hcf_spark.errors import OutputError
from hcf_spark.spark.failures import SPARK_ERRORS, WRITE_ERRORS, extract_cause
from hcf_spark.spark.filesystem import create_scratch_directory, remove_directory, restrict_spill_directories
from hcf_spark.spark.platform import get_platform
from hcf_spark.spark.scratch import REMEDY, resolve_scratch
from hcf_spark.system.paths import VOLUMES, escape_glob, is_uri
from hcf_spark.system.temporary import PREFIX, create_temporary_name, find_disk_full_message, is_stale

_WRITE_OPTIONS = {  # on a temporary table, these cost more time than they save
    "parquet.enable.dictionary": "false",
    "parquet.column.statistics.enabled": "false",
    "parquet.size.statistics.enabled": "false",
}
# Rows of packed arrays are megabytes long: have Parquet check its page size on every one.
_PACKED_WRITE_OPTIONS = {
    "compression": "none",
    "parquet.page.size.row.check.min": "1",
    "parquet.page.size.row.check.max": "1",
    "parquet.page.write-checksum.enabled": "false",
}
_VERIFIED_LOCATIONS: set[tuple[SparkSession, str]] = set()


class Workspace:
    """Temporary tables in a private directory or a catalog schema, all removed by `release`."""

    def __init__(self, spark: SparkSession, scratch: str | None = None, remedy: str = REMEDY) -> None:
        self.spark = spark
        self._remedy = remedy
        self._platform = get_platform(spark)
        self._root, self.in_catalog = resolve_scratch(spark, scratch)
        self._name = create_temporary_name()
        self._directory = f"{self._root}/{self._name}"
        self._counter = count()
        self._tables: set[str] = set()
        self._frames: dict[int, tuple[DataFrame, str]] = {}
        self._created_parents: list[Path] | None = None  # None until the workspace is open
        self._open_lock = RLock()
        restrict_spill_directories(spark)

    def materialize(self, frame: DataFrame, packed: bool = False) -> DataFrame:
        """Compute `frame` once, now, and return a DataFrame that reads the result."""
        self._ensure_open()
        prefix = f"{self._root}.{self._name}_" if self.in_catalog else f"{self._directory}/"
        location = f"{prefix}{next(self._counter)}"
        self._tables.add(location)  # before the write, which may fail half-way
        writer = frame.write.options(**_WRITE_OPTIONS, **(_PACKED_WRITE_OPTIONS if packed else {}))
        with _cancel_on_interrupt(self.spark):
            if self.in_catalog:
                writer.saveAsTable(location)
                materialized = self.spark.table(location)
            else:
                writer.parquet(self.to_uri(location))
                materialized = self.spark.read.schema(frame.schema).parquet(
                    self.to_uri(escape_glob(location))
                )
        self._frames[id(materialized)] = materialized, location
        return materialized

    def drop(self, materialized: DataFrame) -> None:
        """Remove a table that `materialize` returned, before `release`."""
        self._remove_table(self._frames.pop(id(materialized))[1])

    def create_path(self) -> str:
        """Return an unused path that `release` removes. Not for a workspace in a catalog."""
        self._ensure_open()
        return f"{self._directory}/{next(self._counter)}"

    def create_shared_directory(self) -> Path | None:
        """Return a new directory that the driver and the workers share, or None if they share no disk."""
        if self.in_catalog or is_uri(self._root) or not self._platform.has_shared_disk:
            return None
        directory = Path(self.create_path())
        directory.mkdir()
        return directory

    def to_uri(self, path: str) -> str:
        """Qualify a URI or an absolute path on this machine for Spark."""
        mounted = self._platform.is_databricks and (
            path.startswith(VOLUMES) or not self._platform.has_shared_disk
        )
        return path if is_uri(path) or mounted else f"file:{path}"

    def check_shared(self) -> None:
        """Raise OutputError unless all executors write to one location. Otherwise Spark silently loses rows."""
        self._ensure_open()
        if (self.spark, self._root) in _VERIFIED_LOCATIONS:
            return
        row_count = 8  # in as many tasks, so that they reach more than one machine
        try:
            probe = self.materialize(self.spark.range(row_count, numPartitions=row_count))
            read_count = len(probe.collect())
        except SPARK_ERRORS as error:
            problem = f"the executors cannot write to {self._root} ({extract_cause(error)[:-1]})"
            raise OutputError(f"{problem}: {self._remedy}") from error
        self.drop(probe)
        if read_count < row_count:
            raise OutputError(f"{self._root} is not shared by every machine: {self._remedy}")
        _VERIFIED_LOCATIONS.add((self.spark, self._root))

    def release(self) -> None:
        for table in list(self._tables) if self.in_catalog else []:
            self._remove_table(table)
        self._frames.clear()
        if self._created_parents is not None and not self.in_catalog:
            remove_directory(self.spark, self._directory)
            with suppress(OSError):  # no longer empty
                for parent in self._created_parents:
                    parent.rmdir()
        self._created_parents = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, failure: BaseException | None, __: object) -> None:
        try:
            self.release()
        except Exception:
            if failure is None:  # else Spark may be gone, and the original error is the cause
                raise
        if failure and not isinstance(failure, OutputError) and (message := find_disk_full_message(failure)):
            in_spill = any(
                marker in message for marker in ("blockmgr-", "spark.shuffle.", "DiskBlockObjectWriter")
            )
            raise OutputError(
                "the disk is full in Spark's local directory: free some space, or set SPARK_LOCAL_DIRS to a larger one"
                if in_spill
                else f"the disk is full in the scratch space {self._root}: free some space, or {REMEDY}"
            ) from failure

    def _ensure_open(self) -> None:
        with self._open_lock:
            if self._created_parents is not None:
                return
            is_local = not (self.in_catalog or is_uri(self._root))
            parents = Path(self._directory).parents if is_local else ()
            try:
                self._created_parents = [parent for parent in parents if not parent.exists()]
                if self.in_catalog:
                    self._drop_stale_tables()
                else:
                    create_scratch_directory(self.spark, self._directory)
            except WRITE_ERRORS as error:
                problem = f"cannot write to {self._root} ({extract_cause(error)[:-1]})"
                raise OutputError(f"{problem}: {self._remedy}") from None
            if not (self._platform.has_shared_disk or is_uri(self._root)):
                self.check_shared()

    def _drop_stale_tables(self) -> None:
        for table in self.spark.sql(f"SHOW TABLES IN {self._root} LIKE '{PREFIX}*'").collect():
            if is_stale(table.tableName):
                with suppress(*SPARK_ERRORS):  # it may be another user's
                    self._remove_table(f"{self._root}.{table.tableName}")

    def _remove_table(self, location: str) -> None:
        if self.in_catalog:
            self.spark.sql(f"DROP TABLE IF EXISTS {location}")
        else:
            remove_directory(self.spark, location)
        self._tables.discard(location)


@contextmanager
def _cancel_on_interrupt(spark: SparkSession) -> Iterator[None]:
    """Leave the session able to drop the table after a signal interrupts the write."""
    if get_platform(spark).has_jvm:
        try:
            yield
        except (
            SystemExit
        ):  # Py4J disconnects only on Ctrl-C, so the next call would receive the write's reply
            spark.sparkContext._gateway._gateway_client.get_thread_connection().close()  # type: ignore[union-attr]
            raise
        return
    spark.addTag(tag := create_temporary_name())
    try:
        yield
    except (KeyboardInterrupt, SystemExit):  # a Spark Connect server would finish the table after its drop
        spark.interruptTag(tag)
        raise
    finally:
        spark.removeTag(tag)
