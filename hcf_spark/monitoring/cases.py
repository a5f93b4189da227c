"""Opening and clearing cases: online e-BH, for each direction, on the e-values of `sequential`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hcf_spark.monitoring.sequential import KEY, History
from hcf_spark.monitoring.series import WindowSequence, build_window_sequences
from hcf_spark.results.conclusions import choose_margin
from hcf_spark.summary import Run, Summary

CASES = {
    **dict.fromkeys([*KEY, "state", "opened_run_id", "cleared_run_id"], "string"),
    **dict.fromkeys(["opened_theta", "small"], "double"),
    "last_run_id": "string",
    **dict.fromkeys(["theta", "se"], "double"),
    "series": "string",
}
_SIDES = {"two-sided": (0, 1), "greater": (0,), "less": (1,)}  # indices into the e-values


def count_ever_tested(rows: pd.DataFrame, runs: Sequence[Run]) -> np.ndarray:
    """Return the cumulative number of tested (trait, evaluator) pairs at each analysis."""
    return np.bincount(rows.groupby(KEY).analysis.min(), minlength=len(runs)).cumsum()


def select_candidates(
    rows: pd.DataFrame, runs: Sequence[Run], sequences: list[WindowSequence]
) -> pd.DataFrame:
    """Return the rows of the evaluators whose e-value ever reaches 1 / `fdr`, the minimum for a case."""
    if rows.empty:
        return rows
    history, fdr = History(rows, runs, sequences), np.array([[run.summary.fdr] for run in runs])
    return rows[(history.compute_e_values()[0] * fdr >= 1).any((0, 1))[history.column_indices]]


def decide_cases(
    rows: pd.DataFrame,
    runs: Sequence[Run],
    ever_tested: np.ndarray,
    sequences: list[WindowSequence] | None = None,
) -> pd.DataFrame:
    """Return the cases of one series. `rows` may omit the evaluators that `select_candidates` drops."""
    if rows.empty:
        return pd.DataFrame(columns=list(CASES))
    history = History(rows, runs, sequences or build_window_sequences([run.summary for run in runs]))
    size, sides = len(history.keys), _SIDES[runs[0].summary.alternative]
    opened, cleared = np.full((2, size), -1)
    opened_theta, small = np.full((2, size), np.nan)
    discoveries, first_weights = [0, 0], _compute_first_weights(ever_tested) / len(sides)
    e_values, thetas = history.compute_e_values()
    maxima = np.maximum.accumulate(e_values, axis=1)  # their reciprocals are always-valid p-values
    for analysis, run in enumerate(runs):
        fdr, margin, first_weight = run.summary.fdr, get_margin(run.summary), first_weights[analysis]
        is_open, never_opened = (opened >= 0) & (cleared < 0), opened < 0
        # An earlier maximum counts only while the present evidence is still strong.
        evidence, theta = maxima[:, analysis] * (e_values[:, analysis] * fdr >= 1), thetas[:, analysis]
        if (cleared >= 0).any():  # a cleared case reopens only on later ratings
            later = history.compute_e_values_since(analysis, cleared, margin)
            evidence, theta = np.where(cleared >= 0, later, (evidence, theta))
        for side in sides:
            share = evidence[side] * fdr / max(ever_tested[analysis], 1)
            discoveries[side] = _count_discoveries(share[never_opened], discoveries[side], first_weight)
            is_new = ~is_open & (share * (max(discoveries[side] - 1, 0) + first_weight) >= 1)
            opened[is_new], cleared[is_new], opened_theta[is_new] = analysis, -1, theta[side, is_new]
        small[cleared < 0] = margin
        if is_open.any():
            cleared[is_open & history.is_equivalent_since(analysis, opened, margin)] = analysis
    run_ids = np.array([*(run.run_id for run in runs), None], object)
    last = len(runs) - 1 - history.tested[::-1].argmax(0), np.arange(size)
    cases = history.keys.to_frame(index=False).assign(
        state=np.where(cleared < 0, "open", "cleared"),
        opened_run_id=run_ids[opened],
        cleared_run_id=run_ids[cleared],
        opened_theta=opened_theta,
        small=small,
        last_run_id=run_ids[last[0]],
        theta=history.theta[last],
        se=history.se[last],
        series=runs[0].run_id,
    )
    order = np.lexsort([-np.abs(opened_theta), -opened, cleared >= 0])
    return cases.iloc[order[opened[order] >= 0]].reset_index(drop=True)


def get_margin(summary: Summary) -> float:
    """Return the run's `margin`, or its default for a run of an earlier release."""
    return summary.margin or summary.min_effect or choose_margin([], summary.variables["rating"])


def _compute_first_weights(ever_tested: np.ndarray) -> np.ndarray:
    """Return the weight of a direction's first discovery at each analysis; later discoveries have weight 1.

    The directions share it. It falls from 1 with each cohort of new evaluators, which adds false positives.
    """
    cohorts = np.cumsum(np.diff(ever_tested, prepend=0) / np.maximum(ever_tested, 1))
    return 1 / np.maximum(cohorts, 1) ** 2


def _count_discoveries(share: np.ndarray, earlier: int, first_weight: float) -> int:
    """Return the largest discovery count at which each new `share` times the total weight is at least 1."""
    total = earlier + 1 + np.arange(len(share))
    return int(total[np.sort(share)[::-1] * (total - 1 + first_weight) >= 1].max(initial=earlier))
