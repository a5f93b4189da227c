"""The case list of an output, computed from the estimates that its runs stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa

from hcf_spark.engine.table import ArrowTable, ResultTable, run_query
from hcf_spark.monitoring.cases import CASES, count_ever_tested, decide_cases, select_candidates
from hcf_spark.monitoring.comparability import get_trait_columns, get_zero
from hcf_spark.monitoring.sequential import ESTIMATES, KEY
from hcf_spark.monitoring.series import build_window_sequences, group_into_series, is_same_series
from hcf_spark.storage.store import Store
from hcf_spark.summary import Run

MAX_PARTITION_ROWS = 1_000_000
_CANDIDATE_SCHEMA = pa.schema(
    dict.fromkeys(KEY, pa.string()) | dict.fromkeys(ESTIMATES, pa.float64()) | {"analysis": pa.int64()}
)
_TESTED_ROWS = """
    SELECT coalesce(trait, default_trait) AS trait, evaluator, n, theta, se, ci_high, q_value, flagged, market, analysis
    FROM {%s} JOIN {analyses} USING (run_id) WHERE status = 'tested'"""
_COHORT_SIZES = """
    SELECT analysis, count(*) AS size
    FROM (SELECT min(analysis) AS analysis FROM {rows} GROUP BY trait, evaluator) GROUP BY analysis"""


@dataclass(frozen=True)
class CaseList:
    cases: pd.DataFrame
    series: list[list[Run]]  # the interim analyses of each series
    latest: Run  # the last run considered, whether or not it is an interim analysis

    @property
    def is_look(self) -> bool:
        return any(run.run_id == self.latest.run_id for runs in self.series for run in runs)

    @property
    def newly_opened(self) -> pd.DataFrame:
        return self.cases[self.cases.opened_run_id == self.latest.run_id]

    @property
    def newly_cleared(self) -> pd.DataFrame:
        return self.cases[self.cases.cleared_run_id == self.latest.run_id]

    def count(self, state: str) -> int:
        return int((self.cases.state == state).sum())

    def get_cases(self, evaluator: str | None = None) -> pd.DataFrame:
        """Return the cases of `latest`'s series, or only those of `evaluator`, with `opened_on` and `cleared_on`.

        These are the last day of that run's ratings or, without `time`, the day on which it finished.
        """
        runs = next((runs for runs in self.series if is_same_series(runs[0], self.latest)), [])
        days = {run.run_id: _get_last_day(run) for run in runs}
        cases = self.cases[self.cases.opened_run_id.isin(days)]
        cases = cases if evaluator is None else cases[cases.evaluator == evaluator]
        return cases.assign(
            opened_on=list(map(days.get, cases.opened_run_id)),
            cleared_on=list(map(days.get, cases.cleared_run_id)),
        )

    def to_table(self) -> ResultTable:
        """Return the cases in export order: open before cleared, then by trait and evaluator."""
        cases = self.cases.sort_values(["state", *KEY], ascending=[False, True, True])
        return ArrowTable(pa.Table.from_pandas(cases, pa.schema(CASES), preserve_index=False))


def build_case_list(store: Store, until: Run | None = None) -> CaseList:
    """Return the cases as of the run `until`, by default the latest."""
    runs = store.list_runs_until(until.run_id) if until else store.list_runs()
    if not runs:
        raise store.build_no_runs_error()
    series = group_into_series(runs)
    cases = [rows for analyses in series if len(rows := _decide_series(store, analyses))]
    return CaseList(
        pd.concat(cases or [pd.DataFrame(columns=list(CASES))], ignore_index=True), series, runs[-1]
    )


def _get_last_day(run: Run) -> date:
    return (run.summary.time_span[1] if run.summary.time_span else run.finished_at).date()


def _decide_series(store: Store, runs: Sequence[Run]) -> pd.DataFrame:
    """Return the cases of one series. Of a large one, only the candidates' rows are collected."""
    analyses = pa.Table.from_pylist(
        [
            {"run_id": run.run_id, "analysis": index, "default_trait": get_trait_columns(run)[0]}
            for index, run in enumerate(runs)
        ]
    )
    parts = {f"effects_{index}": part for index, part in enumerate(store.read_effects(runs))}
    query = " UNION ALL ".join(_TESTED_ROWS % name for name in parts)
    table = run_query(query, analyses=ArrowTable(analyses), **parts)
    partition_count = sum(run.summary.tested for run in runs) // MAX_PARTITION_ROWS + 1
    sequences = build_window_sequences([run.summary for run in runs])

    def select_rows(rows: pd.DataFrame) -> pd.DataFrame:
        return select_candidates(_drop_undecided(rows, runs), runs, sequences)

    if partition_count == 1:
        rows = table.to_arrow().to_pandas()
        return decide_cases(select_rows(rows), runs, count_ever_tested(rows, runs), sequences)
    cohorts = run_query(_COHORT_SIZES, rows=table).to_arrow()
    ever_tested = np.bincount(cohorts["analysis"], cohorts["size"], len(runs)).cumsum()
    # `History` is dense: it has a cell for every evaluator at every analysis.
    partition_count = max(partition_count, 2 * int(ever_tested[-1]) * len(runs) // MAX_PARTITION_ROWS)
    candidates = table.map_partitions(select_rows, "evaluator", partition_count, _CANDIDATE_SCHEMA)
    return decide_cases(candidates.to_pandas(), runs, ever_tested, sequences)


def _drop_undecided(rows: pd.DataFrame, runs: Sequence[Run]) -> pd.DataFrame:
    """Drop the estimates whose zero is undecided: they do not identify who is biased."""
    # The summary does not list the zero of a small market, but a suppressed flag reveals it.
    fdr = np.array([run.summary.fdr for run in runs])[rows.analysis.to_numpy(int)]
    undecided = np.array((rows.q_value <= fdr) & rows.flagged.ne(True))
    markets = rows.groupby(["analysis", "trait", rows.market.astype(float).fillna(0)])
    for (analysis, trait, market), row_indices in markets.indices.items():
        undecided[row_indices] |= get_zero(runs[analysis].summary, trait, market) == "undecided"
    return rows.loc[~undecided, _CANDIDATE_SCHEMA.names]
