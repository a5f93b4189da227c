"""Comparison of two runs' flagged evaluators, and of two groups in one run."""

import math
from difflib import get_close_matches
from string import Template
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from hcf_spark.engine.table import ArrowTable, ResultTable, run_query
from hcf_spark.errors import SettingsError
from hcf_spark.monitoring.comparability import (
    count_shared_ratings,
    find_incompatibility,
    get_trait_columns,
    has_same_ratings,
)
from hcf_spark.schema import Status
from hcf_spark.stats.sketch import EMPTY_SYMBOL, EVALUATOR_BINS, SYMBOLS
from hcf_spark.summary import Run, Summary

if TYPE_CHECKING:
    import pandas as pd

_MAX_CORRELATION = 0.9  # each run fits its own factors, so even the same ratings give different estimates
_MIN_NESTED_OVERLAP = 0.95
_MAX_GROUPS_SEARCHED = 2_000
# The covariance of two estimates is the smaller variance times their overlap: the share of the smaller set of
# ratings that the other has too. An evaluator's own overlap is noisy, so it is capped at that of the table.
# `jaccard` is the share of the sketches' bins that match, less the matches expected by chance.
# SQL has no normal CDF: `p` is Börjesson and Sundberg's approximation, which is within 0.3%.
# Benjamini–Hochberg counts everyone tested in both runs, since the listed rows are selected for being extreme.
_COMPARISON = Template("""
    WITH joined AS (
        SELECT trait, evaluator, coalesce(e.flagged, false) AS was_flagged, coalesce(l.flagged, false) AS is_flagged,
            coalesce(e.status, 'absent') AS earlier_status, coalesce(l.status, 'absent') AS later_status,
            e.theta AS earlier_theta, l.theta AS later_theta, e.se AS earlier_se, l.se AS later_se,
            e.q_value AS earlier_q_value, l.q_value AS later_q_value, l.theta - e.theta AS difference,
            e.n AS earlier_n, l.n AS later_n, e.rating_sketch AS earlier_sketch, l.rating_sketch AS later_sketch
        FROM {earlier} AS e FULL JOIN {later} AS l USING (trait, evaluator)
    ), common_traits AS (
        SELECT trait, count(difference) AS test_count FROM joined GROUP BY trait
        HAVING $single_trait OR (bool_or(earlier_status <> 'absent') AND bool_or(later_status <> 'absent'))
    ), listed AS (
        SELECT * FROM joined JOIN common_traits USING (trait) WHERE was_flagged OR is_flagged
    ), symbols AS (
        SELECT trait, evaluator, nullif(substr(earlier_sketch, bin_index, 1), '$empty_symbol') AS earlier_symbol,
            nullif(substr(later_sketch, bin_index, 1), '$empty_symbol') AS later_symbol
        FROM listed CROSS JOIN {bins}
    ), similarities AS (
        SELECT trait, evaluator, greatest(
            $symbol_count * count(CASE WHEN earlier_symbol = later_symbol THEN 1 END)
                - count(earlier_symbol || later_symbol), 0
        ) / ($symbol_count - 1) / greatest(count(coalesce(earlier_symbol, later_symbol)), 1) AS jaccard
        FROM symbols GROUP BY trait, evaluator
    ), errors AS (
        SELECT *, sqrt(pow(earlier_se, 2) + pow(later_se, 2) - 2 * least(
            $max_correlation * earlier_se * later_se,
            pow(least(earlier_se, later_se), 2) * CASE WHEN earlier_sketch || later_sketch IS NULL THEN $min_overlap
                ELSE least(jaccard / (1 + jaccard) * (earlier_n + later_n) / least(earlier_n, later_n), $overlap) END
        )) AS difference_se FROM listed JOIN similarities USING (trait, evaluator)
    ), z_scores AS (
        SELECT *, abs(difference / nullif(difference_se, 0)) AS z FROM errors
    ), p_values AS (
        SELECT *, $tail_factor * exp(-z * z / 2) / (0.661 * z + 0.339 * sqrt(z * z + 5.51)) AS p FROM z_scores
    ), bounds AS (
        SELECT *, p * test_count / row_number() OVER (PARTITION BY trait ORDER BY p NULLS LAST) AS bound FROM p_values
    ), q_values AS (
        SELECT *, CASE WHEN p IS NOT NULL THEN least(min(bound) OVER (PARTITION BY trait ORDER BY p DESC), 1) END AS q
        FROM bounds
    )
    SELECT evaluator,
        CASE WHEN NOT is_flagged THEN 'no_longer_flagged' WHEN was_flagged THEN 'still_flagged'
            ELSE 'newly_flagged' END AS `change`,
        earlier_status, later_status, earlier_theta, later_theta, earlier_se, later_se, earlier_q_value, later_q_value,
        difference, difference_se, q <= $fdr AS beyond_noise, q AS difference_q_value, trait
    FROM q_values ORDER BY `change`, least(earlier_q_value, later_q_value), evaluator, trait""")


class RunEffects(NamedTuple):
    run: Run
    effects: ResultTable


def with_trait(run_effects: RunEffects) -> ResultTable:
    """Return the effects with the column `trait` filled, which is null in runs of the first release."""
    return run_effects.effects.fill_null("trait", get_trait_columns(run_effects.run)[0])


def compare_runs(earlier: RunEffects, later: RunEffects) -> ResultTable:
    """Return a row for each evaluator and common trait that is flagged in either run, in reading order."""
    if reason := find_incompatibility(earlier.run, later.run):
        raise SettingsError(
            f"runs {earlier.run.run_id} and {later.run.run_id} cannot be compared: {reason}. "
            "Name an earlier run of the same question"
        )
    overlap = _estimate_overlap(earlier.run.summary, later.run.summary)
    query = _COMPARISON.substitute(
        overlap=f"{overlap:.17e}",
        # Without sketches of their own, an evaluator may share no ratings unless the windows are nested.
        min_overlap=f"{overlap if overlap >= _MIN_NESTED_OVERLAP else 0:.17e}",
        empty_symbol=EMPTY_SYMBOL,
        symbol_count=len(SYMBOLS),
        max_correlation=_MAX_CORRELATION,
        single_trait=not (earlier.run.summary.traits or later.run.summary.traits),
        tail_factor=f"{math.sqrt(2 / math.pi):.17e}",
        fdr=f"{later.run.summary.fdr:.17e}",
    )
    bins = ArrowTable(pa.table({"bin_index": pa.array(range(1, EVALUATOR_BINS + 1), pa.int32())}))
    return run_query(query, earlier=with_trait(earlier), later=with_trait(later), bins=bins)


def compare_groups(run: Run, groups: ResultTable | None, first: str, second: str) -> "pd.DataFrame":
    """Return, for each trait, the `first` group's theta minus the `second` group's."""
    import pandas as pd
    from scipy import special

    if groups is None:
        raise SettingsError(f"run {run.run_id} has no groups: run it again with `group_by`")
    if first == second:
        raise SettingsError(f"both groups are {first!r}: name two different ones")
    one, other = (_read_tested_group(RunEffects(run, groups), name) for name in (first, second))
    difference, se = one.theta - other.theta, (one.se**2 + other.se**2) ** 0.5
    dof = one.evaluators.combine(other.evaluators, min) - 1
    margin = special.stdtrit(dof, 0.975) * se
    columns = {
        "first": first,
        "second": second,
        "difference": difference,
        "se": se,
        "ci_low": difference - margin,
        "ci_high": difference + margin,
        "p_value": 2 * special.stdtr(dof, -abs(difference / se)),
    }
    return pd.DataFrame(columns).reset_index()


def _read_tested_group(groups: RunEffects, name: str) -> "pd.DataFrame":
    rows = with_trait(groups).filter("group", [name]).to_arrow().to_pandas().set_index("trait").sort_index()
    if rows.empty:
        names = groups.effects.select(["DISTINCT `group`"], "`group` IS NOT NULL", limit=_MAX_GROUPS_SEARCHED)
        nearest = ", ".join(map(repr, get_close_matches(name, names[0].to_pylist(), n=5, cutoff=0)))
        raise SettingsError(f"there is no group {name!r}: the nearest are {nearest}")
    if not (rows.status == Status.TESTED).any():
        raise SettingsError(f"group {name!r} has no estimate (`{rows.status.iloc[0]}`): name a tested group")
    # Groups of one market share their zero, whose error then cancels. The rows do not name a group's market.
    summaries = groups.run.summary, *groups.run.summary.traits.values()
    has_markets = any(summary.markets or summary.small_markets for summary in summaries)
    return rows if has_markets else rows.assign(se=rows.own_se.fillna(rows.se))


def _estimate_overlap(one: Summary, other: Summary) -> float:
    """Return the share of the smaller run's ratings that the other has too; conservatively 0 if unknown."""
    shared = count_shared_ratings([one, other])[1, 0]
    return (
        has_same_ratings(one, other) if math.isnan(shared) else shared / min(one.rows_used, other.rows_used)
    )
