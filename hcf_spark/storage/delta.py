"""The Delta tables of one output directory, read and written with `deltalake`."""

import json
import random
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar
from urllib.parse import unquote
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable, Field, Schema, write_deltalake
from deltalake.fs import DeltaStorageHandler
from deltalake.transaction import AddAction
from pyarrow.fs import PyFileSystem

from hcf_spark import schema
from hcf_spark.engine.table import ParquetTable, ResultTable
from hcf_spark.errors import OutputError
from hcf_spark.system.paths import find_existing_ancestor

_T = TypeVar("_T")
Fields = tuple[schema.Field, ...]
DAMAGED = "damaged"
_MAX_COMMIT_ATTEMPTS = 10
# Conflicts have a different class in deltalake and in each kind of Spark session.
_CONFLICT = re.compile(
    r"CommitFailedError|already.exists|DELTA_(CONCURRENT|METADATA_CHANGED|PROTOCOL_CHANGED)", re.I
)
# With its own retries, deltalake commits on top of a concurrent write to the same partition.
_NO_RETRIES = CommitProperties(max_commit_retries=0)


@dataclass(frozen=True)
class Scan:
    """The rows of some runs in one table. Of `fields`, those that the stored table lacks are null."""

    fields: Fields
    run_ids: Sequence[str]
    write_ids: Sequence[str] | None = None  # by default, every write attempt
    version: int | None = None  # by default, the latest

    def list_columns(self, stored_columns: Iterable[str]) -> list[str]:
        """Return the columns of the result. Those that a newer release added come last."""
        names = dict.fromkeys([*(field.name for field in self.fields), *stored_columns])
        return [name for name in names if name != "write_id"]


class DeltaTables(Protocol):
    """The Delta tables of one directory or catalog schema. Each change is one atomic commit."""

    location: str

    def get_properties(self, name: str) -> Mapping[str, str] | None:
        """Return None if `name` is unused, and no properties if it is not a Delta table."""

    def check_writable(self, names: Iterable[str]) -> None:
        """Raise unless tables can be created, and the existing tables `names` changed."""

    def create(self, name: str, fields: Fields, properties: Mapping[str, str]) -> None:
        """Create an empty table unless it exists, partitioned by `run_id` if it has that column."""

    def write(self, name: str, table: ResultTable, run_id: str | None, replace: bool) -> int:
        """Append rows, or `replace` those of `run_id`, adding any new columns. Return the table's version."""

    def read(self, name: str, scan: Scan) -> ResultTable: ...

    def read_records(self, name: str, run_id: str | None = None) -> list[dict[str, Any]]:
        """Return the rows of a small table, or those of `run_id`.

        An unreadable file gives a row with `DAMAGED` and `run_id`, which is last if it is known to be the newest.
        """


class DirectoryTables(DeltaTables):
    def __init__(self, location: str) -> None:
        self.location = location

    def get_properties(self, name: str) -> Mapping[str, str] | None:
        path = f"{self.location}/{name}"
        if not Path(path).is_file() and DeltaTable.is_deltatable(path):
            return DeltaTable(path).metadata().configuration
        return {} if self._list_files(path) else None

    def check_writable(self, names: Iterable[str]) -> None:
        for directory in ("", *(f"{name}/{child}" for name in names for child in ("", "_delta_log"))):
            tempfile.TemporaryFile(dir=find_existing_ancestor(Path(self.location, directory))).close()

    def create(self, name: str, fields: Fields, properties: Mapping[str, str]) -> None:
        # `write_deltalake` could create the table, but it rejects custom properties.
        arrow_schema = schema.build_arrow_schema(fields)
        retry_conflicts(
            lambda: DeltaTable.create(
                f"{self.location}/{name}",
                arrow_schema,
                mode="ignore",
                partition_by=["run_id"] if "run_id" in arrow_schema.names else None,
                configuration=properties,
                commit_properties=_NO_RETRIES,
                raise_if_key_not_exists=False,
            )
        )

    def write(self, name: str, table: ResultTable, run_id: str | None, replace: bool) -> int:
        rows = table.to_arrow()
        if re.search(r"[\[\]|^]", self.location):  # `write_deltalake` panics on these characters
            path = f"{create_data_directory_name(run_id)}/part-0.parquet"
            data = rows.drop_columns(["run_id"] if run_id else [])
            pq.write_table(data, path, filesystem=_open_filesystem(self._open_table(name)))
            return self._commit_files(name, [path], Schema.from_arrow(rows.schema), run_id, replace)

        def commit() -> int:
            target = self._open_table(name)
            write = partial(write_deltalake, target, rows, schema_mode="merge", commit_properties=_NO_RETRIES)
            write(mode="overwrite", predicate=build_run_predicate(run_id)) if replace else write(
                mode="append"
            )
            return target.version()

        return retry_conflicts(commit)

    def read(self, name: str, scan: Scan) -> ResultTable:
        import pyarrow.dataset as ds
        from pyarrow.fs import LocalFileSystem

        table = self._open_table(name, scan.version)
        files = list_data_files(table, scan.run_ids)
        fields = [*schema.build_arrow_schema(scan.fields), *pa.schema(table.schema().to_arrow())]
        dataset = ds.FileSystemDataset.from_paths(
            [f"{self.location}/{name}/{path}" for path in files],
            pa.schema({field.name: field.type for field in fields}),
            ds.ParquetFileFormat(),
            LocalFileSystem(),
            [ds.field("run_id") == run_id for run_id in files.values()],
        )
        rows = ParquetTable(dataset, scan.list_columns(dataset.schema.names))
        return rows if scan.write_ids is None else rows.filter("write_id", scan.write_ids)

    def read_records(self, name: str, run_id: str | None = None) -> list[dict[str, Any]]:
        table = self._open_table(name)
        filesystem, records = _open_filesystem(table), []
        for path, file_run_id in list_data_files(table, [run_id] if run_id else None).items():
            try:
                with filesystem.open_input_file(path) as file:
                    # Single-threaded: an Arrow thread that holds Python's bytes at exit aborts the process.
                    reader = pq.ParquetFile(pa.BufferReader(file.read()), pre_buffer=False)
                rows = reader.read(use_threads=False)
                # Spark writes its timestamps, which are UTC, without a time zone.
                fields = [
                    field.with_type(pa.timestamp("us", "UTC")) if pa.types.is_timestamp(field.type) else field
                    for field in rows.schema
                ]
                file_records = rows.cast(pa.schema(fields)).to_pylist()
            except (OSError, pa.ArrowException):
                file_records = [{DAMAGED: True}]
            records += [record | {"run_id": file_run_id} for record in file_records]
        return records

    def _list_files(self, directory: str) -> list[str]:
        """Return the names of the files at any depth, except the markers and logs that Spark skips."""
        root = Path(directory)
        files = (path for path in (root, *root.rglob("*")) if path.is_file())
        return [
            file.name for file in files if all(part[0] not in "_." for part in file.relative_to(root).parts)
        ]

    def _open_table(self, name: str, version: int | None = None) -> DeltaTable:
        """Open a table whose rows are exactly those of its Parquet files."""
        table = DeltaTable(f"{self.location}/{name}", version=version)
        protocol = table.protocol()
        if protocol.min_reader_version == 2 or {"deletionVectors", "columnMapping"} & {
            *(protocol.reader_features or ())
        }:
            raise OutputError(
                f"{self.location}/{name} has deletion vectors or column mapping: open it with delta-spark"
            )
        return table

    def _commit_files(
        self, name: str, paths: list[str], columns: Schema, run_id: str | None, replace: bool
    ) -> int:
        """Commit Parquet files that are already in the table's directory, as `write` commits rows."""
        filesystem, partition = _open_filesystem(self._open_table(name)), {"run_id": run_id} if run_id else {}
        actions = []
        for path in paths:
            with filesystem.open_input_file(path) as file:
                statistics = json.dumps({"numRecords": pq.read_metadata(file).num_rows})
                actions.append(
                    AddAction(path, file.size(), partition, int(time.time() * 1000), True, statistics)
                )

        def commit() -> int:
            table = self._open_table(name)
            stored = {field.name for field in table.schema().fields}
            if added := [
                Field(field.name, field.type) for field in columns.fields if field.name not in stored
            ]:
                table.alter.add_columns(added, commit_properties=_NO_RETRIES)
            table.create_write_transaction(
                list(actions),
                "overwrite" if replace else "append",
                table.schema(),
                partition_by=list(partition),
                partition_filters=[("run_id", "=", str(run_id))] if replace else None,
                commit_properties=_NO_RETRIES,
            )
            return self._open_table(name).version()

        return retry_conflicts(commit)


def list_data_files(table: DeltaTable, run_ids: Sequence[str] | None) -> dict[str, str | None]:
    """Return the relative path and the run id of each live file of `run_ids`, oldest first."""
    if not table.file_uris():
        return {}
    actions = pa.table(table.get_add_actions(flatten=True)).sort_by("modification_time")
    partitions = (
        actions["partition.run_id"].to_pylist()
        if table.metadata().partition_columns
        else [None] * len(actions)
    )
    files = zip(map(unquote, actions["path"].to_pylist()), partitions, strict=True)
    return {path: run_id for path, run_id in files if run_ids is None or run_id in run_ids}


def create_data_directory_name(run_id: str | None) -> str:
    return f"run_id={run_id}/{uuid4().hex}" if run_id else uuid4().hex


def build_run_predicate(run_id: str | None) -> str:
    """Return a SQL condition. `config.RUN_ID_PATTERN` allows no quotes in `run_id`."""
    return f"run_id = '{run_id}'"


def retry_conflicts(commit: Callable[[], _T]) -> _T:
    """Call `commit`, and retry with random backoff while it conflicts with concurrent writers."""
    for attempt in range(1, _MAX_COMMIT_ATTEMPTS):
        try:
            return commit()
        except Exception as error:
            if not _CONFLICT.search(f"{type(error).__name__}: {error}"):
                raise
            time.sleep(random.uniform(0, 0.1 * attempt))
    return commit()


def _open_filesystem(table: DeltaTable) -> PyFileSystem:
    return PyFileSystem(DeltaStorageHandler(table.table_uri))
