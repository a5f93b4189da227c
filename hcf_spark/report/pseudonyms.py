"""Removal of ids, paths and free text from a report. A pseudonym is a list index, not a function of the id."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hcf_spark.report.data import ReportData
from hcf_spark.summary import RaterQuality, Reading, Run, Summary

WITHHELD = "withheld"
# Settings that say what was audited. Any other setting that is not a number is withheld.
_PUBLIC_SETTINGS = {
    *("evaluator_col", "item_col", "rating_col", "treatment_col", "treated_value", "control_value"),
    *(
        "controls",
        "cluster",
        "group_by",
        "trait_level",
        "method",
        "item_factors",
        "rank_grid",
        "penalty_grid",
    ),
    *("engine", "evidence", "time", "period", "since", "until"),
    *("encoding", "decimal", "scale", "date_order", "quotes", "wide_by"),
    *("strata", "weight", "alternative", "trait_label", "item_label"),
}
# Any other field of `Reading` may hold ids: the columns of a wide table are evaluators or items.
_PUBLIC_READING_FIELDS = ("scale", "baseline", "possible_code", "possible_code_count")
_EFFECT_ORDER = ["flagged", "p_value", "theta", "n"]
# The frames that a pseudonymous report has, with their sort keys, in the order that numbers the pseudonyms.
# Items, owners and single ratings are omitted, since they identify who gave them.
_SORT_KEYS = {
    "groups": _EFFECT_ORDER,
    "evaluators": _EFFECT_ORDER,
    "changes": ["change", "earlier_q_value", "later_q_value"],
    "cases": None,
    "linked": [],
    "sample": None,
}


def pseudonymize_run(run: Run) -> Run:
    private = {name for name, value in run.settings.items() if value and not isinstance(value, int | float)}
    settings = run.settings | dict.fromkeys(private - _PUBLIC_SETTINGS, WITHHELD)
    inputs = {
        name: replace(source, location=WITHHELD, fingerprint=None) for name, source in run.inputs.items()
    }
    return replace(
        run, run_id=WITHHELD, settings=settings, inputs=inputs, summary=_strip_summary(run.summary)
    )


def pseudonymize_data(data: ReportData) -> ReportData:
    frames = {
        name: rows if sort_keys is None else _shuffle_ties(rows, sort_keys)
        for name, sort_keys in _SORT_KEYS.items()
        if (rows := getattr(data, name)) is not None
    }
    for column in ("evaluator", "group"):
        columns = {name: rows[column] for name, rows in frames.items() if column in rows}
        ids = dict.fromkeys(value for values in columns.values() for value in values.dropna())
        pseudonyms = {value: f"{column.capitalize()} {number}" for number, value in enumerate(ids, start=1)}
        for name, values in columns.items():
            frames[name] = frames[name].assign(**{column: values.map(pseudonyms)})
    if "cases" in frames:
        run_columns = ["opened_run_id", "cleared_run_id", "last_run_id", "series"]
        frames["cases"] = frames["cases"].assign(**dict.fromkeys(run_columns))
    return ReportData(**frames, group_count=data.group_count)


def _strip_summary(summary: Summary) -> Summary:
    quality, reading = summary.rater_quality, summary.reading
    return replace(
        summary,
        markets=tuple(replace(market, example=WITHHELD) for market in summary.markets),
        reading=Reading(**{name: getattr(reading, name) for name in _PUBLIC_READING_FIELDS}),
        rater_quality=RaterQuality(unusual_count=quality.unusual_count, ring_count=quality.ring_count),
        traits={name: _strip_summary(trait) for name, trait in summary.traits.items()},
    )


def _shuffle_ties(rows: pd.DataFrame, sort_keys: list[str]) -> pd.DataFrame:
    """Shuffle rows that tie on `sort_keys`. Queries break ties by id, which would leak the order of the ids."""
    ties = [rows.groupby(sort_keys, sort=False, dropna=False).ngroup()] if sort_keys else []
    return rows.iloc[np.lexsort([np.random.default_rng().random(len(rows)), *ties])].reset_index(drop=True)
