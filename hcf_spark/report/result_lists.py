"""The report's lists of groups, cases, changes, items and owners."""

import numpy as np
import pandas as pd
from markupsafe import Markup

from hcf_spark.report.data import MAX_CASES
from hcf_spark.report.lists import Column, Filter, render_list
from hcf_spark.report.text import history
from hcf_spark.report.text.rows import iter_records
from hcf_spark.schema import Status
from hcf_spark.summary import Summary

_EVALUATOR = Column("evaluator", "Evaluator", "evaluator")


def render_groups(groups: pd.DataFrame, total_count: int, summary: Summary, decimals: int) -> Markup:
    conditions = [groups.status != Status.TESTED, ~groups.flagged, groups.theta > 0]
    results = ["Not tested: " + groups.status.str.replace("_", " "), "Not flagged", "▲ Rates higher"]
    rows = groups.assign(result=np.select(conditions, results, "▼ Rates lower"))
    columns = [
        Column("group", "Group", "group"),
        _build_trait_column(rows, summary),
        Column("result", "Result"),
        Column("theta", "Bias", "signed"),
        Column("ci_low", "95% from", "signed"),
        Column("ci_high", "95% to", "signed"),
        Column("q_value", "q-value", "probability"),
        Column("evaluators", "Evaluators pooled", "integer"),
        Column("n", "Ratings", "integer"),
        Column("flagged", format="integer"),
    ]
    filters = {"flagged": Filter("Flagged", rows.flagged, summary.groups.flagged if summary.groups else 0)}
    return render_list("groups", rows, columns, decimals + 1, filters, total_count)


def render_cases(cases: pd.DataFrame, states: pd.Series, summary: Summary, decimals: int) -> Markup:
    """`states` has the state of every case, including those that `cases` omits."""
    rows = cases.head(MAX_CASES)
    new_results = rows.state.map({"open": "Newly opened", "cleared": "Newly cleared"})
    records = list(iter_records(rows))
    rows = rows.assign(
        result=new_results.where(rows.is_new, rows.state.str.capitalize()),
        **{event: [history.format_event(row, event) for row in records] for event in ("opened", "cleared")},
    )
    columns = [
        _EVALUATOR,
        _build_trait_column(rows, summary),
        Column("result", "Case"),
        Column("opened", "Opened", "id"),
        Column("cleared", "Cleared", "id"),
        Column("opened_theta", "Bias when opened", "signed"),
        Column("theta", "Latest bias", "signed"),
        Column("se", "Standard error", "number"),
    ]
    filters = {
        state: Filter(state.capitalize(), rows.state == state, (states == state).sum())
        for state in ("open", "cleared")
    }
    return render_list("cases", rows, columns, decimals, filters, len(states))


def render_changes(changes: pd.DataFrame, summary: Summary, decimals: int) -> Markup:
    labels = {name: name.replace("_", " ").capitalize() for name in history.CHANGES}
    rows = changes.assign(
        result=changes.change.map(labels),
        moved=changes.beyond_noise.map({True: "Yes", False: "No"}).where(changes.difference.notna()),
        note=changes.later_status.str.replace("_", " ").where(changes.later_status != Status.TESTED),
    ).sort_values("change", key=lambda names: names.map(history.CHANGES.index), kind="stable")
    columns = [
        _EVALUATOR,
        _build_trait_column(rows, summary),
        Column("result", "Change"),
        Column("earlier_theta", "Bias then", "signed"),
        Column("earlier_se", "Standard error", "number"),
        Column("later_theta", "Bias now", "signed"),
        Column("later_se", "Standard error", "number"),
        Column("moved", "Moved beyond noise"),
        Column("note", "Not tested now"),
    ]
    counts = rows.groupby("change").total_count.first()
    filters = {
        name: Filter(label, rows.change == name, counts.get(name, 0)) for name, label in labels.items()
    }
    return render_list("changes", rows, columns, decimals, filters, counts.sum())


def render_impact(impact: pd.DataFrame, id_column: str, summary: Summary, decimals: int) -> Markup:
    rows, totals = impact.assign(margin=1.96 * impact.shift_se), impact.iloc[0]
    columns = [
        *(
            [Column("item_label", "Name", "id")]
            if id_column == "item" and rows.item_label.notna().any()
            else []
        ),
        Column(id_column, id_column.capitalize(), "id"),
        _build_trait_column(rows, summary),
        Column("bias", "Change from bias", "signed"),
        Column("margin", "95% margin", "number"),
        Column("mean_rating", "Mean", "number"),
        Column("fair_mean", "Fair mean", "number"),
        Column("rank", f"Rank of {totals.ranked_count:,}", "integer"),
        Column("fair_rank", "Fair rank", "integer"),
        Column("n", "Ratings", "integer"),
    ]
    filters = {
        "lost": Filter("Lost", rows.bias < 0, totals.lost_count),
        "gained": Filter("Gained", rows.bias > 0, totals.gained_count),
    }
    total_count = totals.lost_count + totals.gained_count
    return render_list(f"{id_column}s", rows, columns, decimals, filters, total_count)


def _build_trait_column(rows: pd.DataFrame, summary: Summary) -> Column:
    return Column("trait", "Trait" if summary.traits or rows.trait.nunique() > 1 else "", "id")
