"""Bounded extracts of a run's result tables: all the rows that the report reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256

import pandas as pd

from hcf_spark.engine.table import ResultTable
from hcf_spark.monitoring.comparability import fill_trait_name
from hcf_spark.monitoring.compare import RunEffects, compare_runs
from hcf_spark.report.verdicts import ROW_KEY
from hcf_spark.schema import FLAGGED_FIRST, Status
from hcf_spark.summary import Run

MAX_EVALUATORS = 20_000
MAX_GROUPS = 500
MAX_PER_CHANGE = 100
MAX_CASES = 1_000
MAX_WITH_EVIDENCE = 300
MAX_RATINGS = 300_000
MAX_PER_IMPACT = 100  # losses and gains each
SAMPLE_SIZE = 4_000
_MIN_FLAGGED_IN_SAMPLE = 300
_MAX_ID_LENGTH = 300
_ID_COLUMNS = ["evaluator", "group", "item", "item_label", "owner", "trait"]
# Uniform on [0, 1) and equal on both engines: low-order digits of the estimates. With a hash of the id,
# membership of the sample would leak who is behind a pseudonym.
_UNIFORM = "(abs(ln(abs(theta) + se + 1e-300)) * 1e7) % 1"


@dataclass(frozen=True)
class ReportData:
    evaluators: pd.DataFrame  # the first `MAX_EVALUATORS` rows of `effects`, flagged first
    sample: pd.DataFrame  # see `sample_tested`
    linked: pd.DataFrame | None = None  # the rows of `effects` that `changes` and `cases` link to
    groups: pd.DataFrame | None = None  # the first `MAX_GROUPS` of `group_count` rows
    group_count: int = 0
    changes: pd.DataFrame | None = None  # see `_collect_changes`
    cases: pd.DataFrame | None = (
        None  # the first `MAX_CASES`, new ones first; then those of listed evaluators
    )
    evidence: pd.DataFrame | None = None  # these two cover the evaluators of `_choose_evidence_ids`
    period_effects: pd.DataFrame | None = None
    impact: dict[str, pd.DataFrame] = field(default_factory=dict)  # by "item" and "owner"


def collect_report_data(
    run: Run,
    tables: Mapping[str, ResultTable],
    earlier: RunEffects | None = None,
    cases: pd.DataFrame | None = None,
) -> ReportData:
    effects = tables["effects"]
    frames = {
        "evaluators": _collect(effects, run, [*FLAGGED_FIRST, "evaluator", "trait"], MAX_EVALUATORS),
        "sample": sample_tested(effects, run),
    }
    if (groups := tables.get("group_effects")) is not None:
        frames["groups"] = _collect(groups, run, [*FLAGGED_FIRST, "`group`", "trait"], MAX_GROUPS)
    if earlier is not None:
        frames["changes"] = _collect_changes(earlier, RunEffects(run, effects))
    if cases is not None:
        cases = cases.assign(is_new=cases[["opened_run_id", "cleared_run_id"]].eq(run.run_id).any(axis=1))
        cases = cases.sort_values("is_new", ascending=False, kind="stable", ignore_index=True)
        frames["cases"] = cases.head(MAX_CASES)
    changed = frames["evaluators"][:0]
    if run.summary.changed:
        where = f"change_q_value <= {run.summary.fdr:.17e}"
        changed = _collect(effects, run, ["change_q_value", *ROW_KEY], MAX_PER_CHANGE, where)
    links = [frames[name][ROW_KEY] for name in ("changes", "cases") if name in frames]
    if len(keys := pd.concat([*links, changed[ROW_KEY]]).drop_duplicates()):
        linked = keys.merge(_collect(effects.filter("evaluator", list(keys.evaluator)), run), how="left")
        frames["linked"] = linked.fillna({"status": "absent"})
    if cases is not None:  # a listed evaluator's page gives their case, even where the list of cases is cut
        listed_ids = pd.concat([rows.evaluator for rows in frames.values() if "evaluator" in rows])
        frames["cases"] = cases[cases.evaluator.isin(listed_ids)]
    top = frames["evaluators"]
    if evaluator_ids := _choose_evidence_ids([top[top.flagged], changed, frames.get("linked", changed), top]):
        for name in {"evidence", "period_effects"} & set(tables):
            frames[name] = _collect(tables[name].filter("evaluator", evaluator_ids), run)
    impact = {
        id_column: _truncate_ids(_collect_impact(tables[name], run, id_column))
        for id_column, name in {"item": "impact", "owner": "owner_impact"}.items()
        if name in tables
    }
    truncated = {name: _truncate_ids(rows) for name, rows in frames.items()}
    return ReportData(**truncated, group_count=0 if groups is None else groups.count(), impact=impact)


def sample_tested(effects: ResultTable, run: Run) -> pd.DataFrame:
    """Return a sample of the tested rows, sorted by `theta`, with inverse-probability `weight`.

    Flagged rows are oversampled, and all are included if there are at most `_MIN_FLAGGED_IN_SAMPLE`.
    """
    rate = min(1.0, SAMPLE_SIZE / max(run.summary.tested, 1))
    flagged_rate = min(1.0, max(rate, _MIN_FLAGGED_IN_SAMPLE / max(run.summary.flagged, 1)))
    score = f"{_UNIFORM} / CASE WHEN flagged THEN {flagged_rate:.17e} ELSE {rate:.17e} END"
    # Rows with equal estimates are drawn together, so the size also needs a hard limit.
    limit = 2 * (SAMPLE_SIZE + _MIN_FLAGGED_IN_SAMPLE)
    sample = _collect(effects, run, [score, "n"], limit, f"status = '{Status.TESTED}' AND {score} < 1")
    weight = 1 / sample.flagged.map({True: flagged_rate, False: rate})
    return sample.assign(weight=weight).sort_values("theta", ignore_index=True)


def _choose_evidence_ids(candidates: list[pd.DataFrame]) -> list[str]:
    """Return the first tested ids that fit `MAX_RATINGS`, skipping any that would take over a tenth of it."""
    rows = pd.concat([frame[["evaluator", "status", "n"]] for frame in candidates])
    counts = rows[rows.status == Status.TESTED].groupby("evaluator", sort=False).n.max()
    counts = counts[counts <= MAX_RATINGS / 10].head(MAX_WITH_EVIDENCE)
    return counts.index[counts.cumsum() <= MAX_RATINGS].tolist()


def _collect_impact(impact: ResultTable, run: Run, id_column: str) -> pd.DataFrame:
    """Return the largest losses and gains beyond the 95% margin, with `bias` and the complete counts."""
    sizes = {"lost": "fair_mean - mean_rating", "gained": "mean_rating - fair_mean"}
    extremes = pd.concat(
        _collect(
            impact,
            run,
            [f"{size} DESC", f"`{id_column}`", "trait"],
            MAX_PER_IMPACT,
            f"{size} > 1.96 * shift_se",
        )
        for size in sizes.values()
    )
    columns = [
        f"count(CASE WHEN {size} > 1.96 * shift_se THEN 1 END) AS {name}_count"
        for name, size in sizes.items()
    ]
    counts = impact.select([*columns, "count(*) AS ranked_count"], group_by=["trait"]).to_pandas()
    totals = counts.agg({"lost_count": "sum", "gained_count": "sum", "ranked_count": "max"})
    return extremes.assign(bias=extremes.mean_rating - extremes.fair_mean, **totals)


def _collect_changes(earlier: RunEffects, later: RunEffects) -> pd.DataFrame:
    """Return the first rows of each of the three values of `change`, with that value's complete counts."""
    order = "beyond_noise DESC NULLS LAST, least(earlier_q_value, later_q_value) NULLS LAST, evaluator, trait"
    columns = [
        "*",
        "count(*) OVER (PARTITION BY `change`) AS total_count",
        "count(CASE WHEN beyond_noise THEN 1 END) OVER (PARTITION BY `change`) AS beyond_noise_count",
        f"row_number() OVER (PARTITION BY `change` ORDER BY {order}) AS change_rank",
    ]
    comparison = compare_runs(earlier, later)
    rows = comparison.select(columns, None, ["change_rank", "`change`"], 3 * MAX_PER_CHANGE).to_pandas()
    return rows[rows.change_rank <= MAX_PER_CHANGE]


def _collect(
    table: ResultTable, run: Run, order_by: Sequence[str] = (), limit: int | None = None, where: str = ""
) -> pd.DataFrame:
    rows = fill_trait_name(table.select(where=where, order_by=order_by, limit=limit).to_pandas(), run)
    return rows.assign(flagged=rows.flagged.eq(True)) if "flagged" in rows else rows


def _truncate_ids(rows: pd.DataFrame) -> pd.DataFrame:
    """Truncate ids beyond `_MAX_ID_LENGTH` characters. A hash of the full id keeps them distinct."""
    for name in rows.columns.intersection(_ID_COLUMNS):
        if len(long_ids := rows[name][rows[name].astype("string").str.len() > _MAX_ID_LENGTH].unique()):
            short_ids = {
                text: f"{text[:_MAX_ID_LENGTH]}…{sha256(text.encode()).hexdigest()[:16]}" for text in long_ids
            }
            rows = rows.assign(**{name: rows[name].map(short_ids).fillna(rows[name])})
    return rows
