"""The output: tables of estimates, and the `runs` table, whose row makes a run visible.

Delta commits one table at a time. Every row therefore carries the id of the attempt that wrote it, and
`runs`, written last, names the valid attempt. A complete run keeps its rows until `runs` names their
replacements, so it is read from the latest table versions, and rows that a user deleted stay deleted.
"""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar
from uuid import uuid4

import pyarrow as pa

from hcf_spark.config import RUN_ID_PATTERN
from hcf_spark.engine.table import ArrowTable, ResultTable
from hcf_spark.errors import AuditError, OutputError
from hcf_spark.schema import FORMAT_VERSION, RESULTS, build_arrow_schema
from hcf_spark.storage import records
from hcf_spark.storage.delta import DAMAGED, DeltaTables, Scan
from hcf_spark.storage.order import sort_runs
from hcf_spark.storage.records import CHECKS, RUN_ID, RUNS, WRITE_ID, StoredRun
from hcf_spark.summary import Check, Run
from hcf_spark.system.temporary import find_disk_full_message

_T = TypeVar("_T")
TABLES = {name: (RUN_ID, *fields, WRITE_ID) for name, fields in RESULTS.items()} | {
    "runs": RUNS,
    "checks": CHECKS,
}
VERSION_PROPERTY = "hcf.format_version"
# Databricks enables deletion vectors by default, which readers without delta-spark do not support.
_PROPERTIES = {VERSION_PROPERTY: str(FORMAT_VERSION), "delta.enableDeletionVectors": "false"}
_MAX_RUNS_SHOWN = 10
_RESERVED_NAMES = ("effects", "runs", "checks")


class Store:
    """The runs and checks in one output. See `audit.open_store`."""

    def __init__(self, tables: DeltaTables) -> None:
        self.location = tables.location
        self._tables = tables

    def check_writable(self, unused: Collection[str] = ()) -> None:
        """Raise now if writing every table except those `unused` would fail later. Leave no files behind."""
        with self._translate_errors("write to"):
            self._tables.check_writable(self._list_existing(TABLES.keys() - unused))

    def write(self, run: Run, tables: Mapping[str, ResultTable]) -> None:
        """Add `run`, or replace the run that has its id."""
        if not re.fullmatch(RUN_ID_PATTERN, run.run_id):
            raise OutputError(f"the run id {run.run_id!r} must be up to 100 letters, digits, `.`, `_` or `-`")
        write_id = uuid4().hex

        def write_table(name: str, replace: bool) -> int:
            self._ensure_table(name, existing)
            table = tables[name].with_constant("write_id", write_id).with_constant("run_id", run.run_id)
            return self._tables.write(name, table, run.run_id, replace)

        def commit_run(versions: Mapping[str, int | None]) -> None:
            first_finishes = (records.get_first_finish(row) for row in replaced if DAMAGED not in row)
            stored = StoredRun(run, write_id, versions, min(first_finishes, default=run.finished_at))
            self._write_record("runs", existing, records.serialize_run(stored))

        with self._translate_errors("write to"):
            existing = self._list_existing(tables)
            replaced = self._tables.read_records("runs", run.run_id) if "runs" in existing else []
            if replaced:
                _map_concurrently(lambda name: write_table(name, replace=False), tables)
                commit_run(dict.fromkeys(tables))
            versions = _map_concurrently(lambda name: write_table(name, replace=True), tables)
            obsolete = existing & (RESULTS.keys() - tables.keys())
            _map_concurrently(lambda name: self._delete_rows(name, run.run_id), obsolete)
            commit_run(versions)

    def list_runs(self) -> list[Run]:
        """Return the complete runs in the order of `sort_runs`, oldest first."""
        return [stored.run for stored in self._parse_runs(self._read_records("runs"))]

    def list_runs_until(self, run_id: str) -> list[Run]:
        """Return the runs of `list_runs` up to and including `run_id`."""
        runs = self.list_runs()
        if run_id not in (run_ids := [run.run_id for run in runs]):
            raise self._build_incomplete_error("runs", run_id)
        return runs[: run_ids.index(run_id) + 1]

    def read(self, run_id: str | None = None) -> tuple[Run, dict[str, ResultTable]]:
        """Return a complete run, by default the latest, and its tables by name. Rows are loaded lazily."""
        stored = self._find_run(run_id)
        with self._translate_errors("read"):
            tables = _map_concurrently(lambda name: self._read_table(name, stored), RESULTS)
        return stored.run, {name: table for name, table in tables.items() if table is not None}

    def read_effects(self, runs: Sequence[Run]) -> list[ResultTable]:
        """Return tables that together hold the `effects` of `runs`: one, unless a run needs time travel."""
        run_ids = [run.run_id for run in runs]
        write_ids = [row["write_id"] for row in self._read_records("runs") if DAMAGED not in row]
        with self._translate_errors("read"):
            if not self._has_table("effects"):
                raise self._build_incomplete_error("effects", run_ids[0])
            latest = self._tables.read("effects", Scan(TABLES["effects"], run_ids, write_ids))
            missing = set(run_ids) - set(latest.select(["DISTINCT run_id"])[0].to_pylist())
        return [latest, *(self.read(run_id)[1]["effects"] for run_id in missing)]

    def write_check(self, check: Check) -> None:
        with self._translate_errors("write to"):
            self._write_record("checks", self._list_existing(()), records.serialize_check(check))

    def read_latest_check(self) -> Check | None:
        rows = [row for row in self._read_records("checks") if DAMAGED not in row]
        with self._translate_errors("read"):
            return records.parse_check(max(rows, key=lambda row: row["finished_at"])) if rows else None

    def build_no_runs_error(self) -> OutputError:
        return OutputError(f"{self.location} holds no complete run: name the output of `hcf-spark run`")

    def _read_records(self, name: str, run_id: str | None = None) -> list[dict[str, Any]]:
        with self._translate_errors("read"):
            return self._tables.read_records(name, run_id) if self._has_table(name) else []

    def _parse_runs(self, rows: list[dict[str, Any]]) -> list[StoredRun]:
        """Return the readable runs, oldest first."""
        for row in rows:
            if DAMAGED in row:
                logging.getLogger(__name__).warning(f"{self._describe_damage(row)}, so it is left out")
        with self._translate_errors("read"):
            return sort_runs(records.parse_run(row) for row in rows if DAMAGED not in row)

    def _find_run(self, run_id: str | None) -> StoredRun:
        rows = (
            self._read_records("runs", run_id)
            if run_id is None or re.fullmatch(RUN_ID_PATTERN, run_id)
            else []
        )
        if rows and DAMAGED in rows[-1]:  # otherwise the previous run would be returned as the latest
            raise OutputError(
                f"{self._describe_damage(rows[-1])}: run it again under that id, or name another run"
            )
        if matches := self._parse_runs(rows):
            return matches[-1]
        if run_id is None or not (runs := self.list_runs()):
            raise self.build_no_runs_error()
        latest = ", ".join(run.run_id for run in runs[-_MAX_RUNS_SHOWN:])
        raise OutputError(f"{self.location} holds no complete run {run_id!r}: its latest are {latest}")

    def _describe_damage(self, row: Mapping[str, Any]) -> str:
        return f"the record of run {row['run_id']} in `runs` of {self.location} is damaged"

    def _read_table(self, name: str, stored: StoredRun) -> ResultTable | None:
        """Read the latest version, or the recorded one if a concurrent attempt replaced the run's rows."""
        if name in stored.table_versions and self._has_table(name):
            for version in (None, stored.table_versions[name]):
                scan = Scan(TABLES[name], [stored.run.run_id], [stored.write_id], version)
                table = self._tables.read(name, scan)
                if stored.table_versions[name] is None or not table.is_empty():
                    return table
                if self._tables.read(name, replace(scan, write_ids=None)).is_empty():
                    return table
        elif name != "effects":  # the user may drop any other table
            return None
        raise self._build_incomplete_error(name, stored.run.run_id)

    def _build_incomplete_error(self, name: str, run_id: str) -> OutputError:
        return OutputError(f"run {run_id} is no longer whole in `{name}` of {self.location}: run it again")

    def _delete_rows(self, name: str, run_id: str) -> None:
        if not self._tables.read(name, Scan(TABLES[name], [run_id])).is_empty():
            self._tables.write(
                name, ArrowTable(build_arrow_schema(TABLES[name]).empty_table()), run_id, replace=True
            )

    def _write_record(self, name: str, existing: set[str], row: Mapping[str, Any]) -> None:
        self._ensure_table(name, existing)
        table = ArrowTable(pa.Table.from_pylist([row], build_arrow_schema(TABLES[name])))
        self._tables.write(name, table, row.get("run_id"), replace="run_id" in row)

    def _ensure_table(self, name: str, existing: set[str]) -> None:
        if name not in existing:
            self._tables.create(name, TABLES[name], _PROPERTIES)

    def _list_existing(self, required: Collection[str]) -> set[str]:
        """Return the names of this product's tables. A name that is not `required` may hold a user's table."""
        exists = _map_concurrently(
            lambda name: self._has_table(name, name in (*required, *_RESERVED_NAMES)), TABLES
        )
        return {name for name in TABLES if exists[name]}

    def _has_table(self, name: str, required: bool = True) -> bool:
        properties = self._tables.get_properties(name)
        if properties is None or not (required or VERSION_PROPERTY in properties):
            return False
        if VERSION_PROPERTY not in properties:
            raise OutputError(
                f"{self.location} holds a `{name}` that hcf-spark did not write: rename it, or choose another output"
            )
        if (version := int(properties[VERSION_PROPERTY])) > FORMAT_VERSION:
            raise OutputError(
                f"`{name}` in {self.location} has format version {version}, and this hcf-spark knows "
                f"{FORMAT_VERSION}: upgrade hcf-spark"
            )
        return True

    @contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except AuditError:
            raise
        except Exception as error:  # file systems, the JVM and deltalake share no base class
            raise OutputError(f"cannot {action} {self.location}: {_describe_cause(error)}") from error


def _map_concurrently(function: Callable[[str], _T], names: Iterable[str]) -> dict[str, _T]:
    """Call `function` on each name in a thread: small tables are bound by latency."""
    with ThreadPoolExecutor(len(TABLES)) as pool:
        futures = {name: pool.submit(function, name) for name in names}
        return {name: future.result() for name, future in futures.items()}


def _describe_cause(error: Exception) -> str:
    if find_disk_full_message(error):
        return "the disk is full; free some space, or choose another output"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror.lower()}; choose another output"
    # Spark wraps the exception that has an error condition, and names the file, in generic ones.
    condition = re.search(r"\[[A-Z][A-Z_.]+\] .*", str(error))
    text = condition[0] if condition else str(getattr(error, "java_exception", error))
    without_trace = re.split(r"\n\s*at |JVM stacktrace|;\n", text)[0]
    return " ".join(re.sub(r"\x1b\[\d+m", "", without_trace).split())
