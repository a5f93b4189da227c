"""The result of an audit, fresh or read from an output."""

import atexit
import warnings
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from uuid import uuid4

from hcf_spark.engine.table import ResultTable
from hcf_spark.errors import OutputError, SettingsError
from hcf_spark.monitoring.comparability import find_incompatibility
from hcf_spark.monitoring.compare import RunEffects, compare_groups, compare_runs
from hcf_spark.summary import Check, Run, Summary
from hcf_spark.system.paths import is_uri, to_absolute_path
from hcf_spark.system.spark_status import find_active_session, is_launched_by_platform, require_spark

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from matplotlib.figure import Figure

    from hcf_spark.monitoring.case_list import CaseList
    from hcf_spark.report.explanation import Explanation
    from hcf_spark.storage.store import Store


def _define_frame_property(name: str, row: str) -> Any:
    def get_frame(audit: "Audit") -> Any:
        if name in audit.tables and name not in audit._frames:
            audit._frames[name] = audit._to_data_frame(audit.tables[name], f'to_pandas("{name}")')
        return audit._frames.get(name)

    return property(get_frame, doc=f"A Spark DataFrame with one row per {row}; None if the run lacks it.")


@dataclass(frozen=True, repr=False)
class Audit:
    run: Run
    tables: dict[str, ResultTable]  # those of `schema.RESULTS` that the run has
    _store: "Store | None" = field(default=None, kw_only=True)  # the output that it was read from
    _workspace: Any = field(default=None, kw_only=True)  # owns a fresh result's temporary tables
    _spark: Any = field(default=None, kw_only=True)
    _frames: dict[str, Any] = field(default_factory=dict, init=False, compare=False)

    effects = _define_frame_property("effects", "evaluator")
    group_effects = _define_frame_property("group_effects", "value of `group_by`")
    evidence = _define_frame_property("evidence", "rating of the evaluators that `evidence` selects")
    impact = _define_frame_property("impact", "item, with and without the raters' estimated bias")
    owner_impact = _define_frame_property("owner_impact", "value of `cluster`")
    period_effects = _define_frame_property("period_effects", "tested evaluator and `period`")

    @classmethod
    def from_results(
        cls, run: Run, tables: dict[str, ResultTable], workspace: Any = None, spark: Any = None
    ) -> Self:
        """Return a fresh result. `workspace` lives until exit, since a caller may keep only `effects`."""
        if workspace is not None:
            atexit.register(_release_at_exit, workspace)
        tables = {name: table.with_constant("run_id", run.run_id) for name, table in tables.items()}
        return cls(run, tables, _workspace=workspace, _spark=spark)

    @property
    def summary(self) -> Summary:
        return self.run.summary

    @property
    def run_id(self) -> str:
        return self.run.run_id

    def to_arrow(self, table_name: str = "effects") -> "pa.Table":
        """Load a result table into memory as Arrow."""
        if table_name not in self.tables:
            raise SettingsError(
                f"run {self.run_id} has no table {table_name!r}: it has {', '.join(self.tables)}"
            )
        return self.tables[table_name].to_arrow()

    def to_pandas(self, table_name: str = "effects") -> "pd.DataFrame":
        """Load a result table into memory as a pandas DataFrame."""
        return self.to_arrow(table_name).to_pandas()

    def write(self, out: str | Path, run_id: str | None = None) -> str:
        """Add this run to the Delta tables in a directory or catalog schema, and return its id."""
        run = replace(self.run, run_id=run_id or self.run_id)
        sessions = (table.rows.sparkSession for table in self.tables.values() if table.is_distributed)
        open_store(out, next(sessions, self._spark)).write(run, self.tables)
        return run.run_id

    def earlier(self, run_id: str | None = None) -> "Audit":
        """Return another run of the output that this one was read from, by default the previous one."""
        store = self._require_store("pass the earlier one, from `read_audit`")
        if run_id is None:
            if not (runs := self._list_earlier_runs()):
                raise OutputError(
                    f"there is no run before {self.run_id} to compare it with: name one, or run again"
                )
            run_id = runs[-1].run_id
        return Audit(*store.read(run_id), _store=store, _spark=self._spark)

    def compare(self, earlier: "Audit | str | None" = None) -> Any:
        """Return `compare_runs` as a Spark DataFrame."""
        return self._to_data_frame(self.compare_runs(earlier), "compare_runs().to_arrow()")

    def compare_runs(self, earlier: "Audit | str | None" = None) -> ResultTable:
        """Return who is newly, still and no longer flagged since an earlier audit or run id."""
        earlier = earlier if isinstance(earlier, Audit) else self.earlier(earlier)
        return compare_runs(earlier._run_effects, self._run_effects)

    def compare_groups(self, first: object, second: object) -> "pd.DataFrame":
        """Return one group's theta minus another's, with its standard error, for each trait."""
        return compare_groups(self.run, self.tables.get("group_effects"), str(first), str(second))

    def explain(self, evaluator: object) -> "Explanation":
        """Return one evaluator's case, flagged or not. Print it, or write it as a page with `to_html`."""
        from hcf_spark.report.explanation import explain_evaluator

        case_list = self._read_case_list()
        return explain_evaluator(self.run, self.tables, str(evaluator), case_list and case_list.get_cases())

    def cases(self) -> "pd.DataFrame":
        """Return the case list of the output that this audit was read from, as of this run."""
        return _build_case_list(self._require_store("write it, and use `read_cases`"), self.run).cases

    def to_html(
        self,
        path: str | Path,
        pseudonyms: bool = False,
        check: Check | None = None,
        earlier: "Audit | None" = None,
    ) -> None:
        """Write the report. An audit read from an output takes its check, earlier run and cases from there."""
        from hcf_spark.report.page import Context, write_html

        store, case_list = self._store, None
        comparable = [run for run in self._list_earlier_runs() if not find_incompatibility(run, self.run)]
        if store and comparable:
            earlier = earlier or self.earlier(comparable[-1].run_id)
            case_list = self._read_case_list()
        check = check or (store.read_latest_check() if store else None)
        context = Context(check, earlier._run_effects if earlier else None, case_list)
        write_html(path, self.run, self.tables, context, pseudonyms)

    def figure(self, name: str, trait: str | None = None) -> "Figure":
        """Draw "densities", "naive_vs_adjusted", "intervals" or "funnel", for one trait or for all."""
        from hcf_spark.report.figures import draw_figure

        return draw_figure(name, self.run, self.tables["effects"], trait)

    def to_csv(self, path: str | Path) -> None:
        """Write `effects` for a spreadsheet."""
        from hcf_spark.storage.export import write_csv

        write_csv(self.tables["effects"], path)

    def release(self) -> None:
        """Remove a fresh result's temporary tables now instead of at exit. Call `write` first."""
        if self._workspace is not None:
            self._workspace.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return str(self.summary)

    def _repr_html_(self) -> str:
        return self.summary._repr_html_()

    @property
    def _run_effects(self) -> RunEffects:
        return RunEffects(self.run, self.tables["effects"])

    def _require_store(self, remedy: str) -> "Store":
        if self._store is None:
            raise OutputError(f"this audit was not read from an output: {remedy}")
        return self._store

    def _list_earlier_runs(self) -> list[Run]:
        return self._store.list_runs_until(self.run_id)[:-1] if self._store else []

    def _read_case_list(self) -> "CaseList | None":
        """Return the case list as of this run, or None if there is no output or an earlier run is damaged."""
        try:
            return _build_case_list(self._store, self.run) if self._store else None
        except OutputError as error:
            warnings.warn(f"the case list is left out: {error}", stacklevel=3)
            return None

    def _to_data_frame(self, table: ResultTable, alternative: str) -> Any:
        if table.is_distributed:
            return table.rows
        spark = self._spark or _start_session(f"unlike `{alternative}`, this returns a Spark DataFrame")
        from hcf_spark.spark.arrow import from_arrow

        return from_arrow(table.to_arrow(), spark)


def open_store(out: str | Path, spark: Any = None) -> "Store":
    """Open the directory or catalog schema `out`. Spark is started only for a URI or on a managed platform."""
    from hcf_spark.storage.delta import DirectoryTables
    from hcf_spark.storage.store import Store

    if not str(out).strip():
        raise OutputError("the output is empty text: name a directory or a catalog schema")
    location = to_absolute_path(str(out))
    if spark is None and (is_uri(location) or is_launched_by_platform()):
        spark = _start_session(f"the output {out} is accessed through Spark")
    if session := spark or find_active_session():
        from hcf_spark.spark.delta import needs_session, open_tables

        if spark or needs_session(session, out):
            return Store(open_tables(session, out))
    return Store(DirectoryTables(location))


def read_audit(out: str | Path, run_id: str | None = None, spark: Any = None) -> Audit:
    """Return the latest complete run in a directory or catalog schema, or the one with `run_id`."""
    store = open_store(out, spark)
    return Audit(*store.read(run_id), _store=store, _spark=spark)


def read_cases(out: str | Path, spark: Any = None) -> "pd.DataFrame":
    """Return the standing list of cases over all runs in a directory or catalog schema."""
    return read_case_list(out, spark=spark).cases


def read_case_list(out: str | Path, until: Run | None = None, spark: Any = None) -> "CaseList":
    return _build_case_list(open_store(out, spark), until)


def create_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid4().hex[:6]}"


def _build_case_list(store: "Store", until: Run | None) -> "CaseList":
    from hcf_spark.monitoring.case_list import build_case_list  # imports pandas and SciPy

    return build_case_list(store, until)


def _start_session(reason: str) -> Any:
    require_spark(reason)
    from hcf_spark.spark.session import get_session

    return get_session()


def _release_at_exit(workspace: Any) -> None:
    with suppress(Exception):  # the caller may have stopped the session by now
        workspace.release()
