"""Synthetic runs and result tables."""

import json
import re
from dataclasses import replace
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import stats

from hcf_spark import schema
from hcf_spark.config import Settings
from hcf_spark.engine.table import ArrowTable
from hcf_spark.report.data import collect_report_data
from hcf_spark.summary import Check, Diagnostics, Estimates, Interval, Power, Run, Source, Spread, Summary

FINISHED_AT = datetime(2026, 3, 4, 5, 6, tzinfo=UTC)
CHECK = Check(
    FINISHED_AT,
    trials=3,
    tested=900,
    flagged=50,
    false_flag_rate=Interval(0.06, 0.02, 0.16),
    coverage=Interval(0.955, 0.94, 0.97),
    power=Interval(0.52, 0.42, 0.62),
    power_when_bias_follows_taste=Interval(0.2, 0.13, 0.29),
    power_table=(Power(0.2, 20, 49, 30, 6), Power(0.5, 20, 49, 30, 18), Power(0.5, 50, 400, 30, 23)),
)


def make_effects(size=300, biased=0.1, seed=0, names=()):
    """Return `size` rows. The last tenth are untested; the first have the ids `names` and theta = 8 se."""
    rng = np.random.default_rng(seed)
    n = (20 + rng.lognormal(4, 0.9, size)).astype(int)
    se = 1.2 / np.sqrt(n)
    theta = (rng.random(size) < biased) * rng.choice([-0.5, 0.5], size) + rng.normal(0, se)
    theta[: len(names)] = 8 * se[: len(names)]
    raw = theta + rng.normal(-0.15, 0.05, size)
    naive = raw + rng.normal(-0.1, 0.2, size)
    rows = pd.DataFrame(
        {"theta": theta, "se": se, "raw_theta": raw, "naive_theta": naive, "naive_se": se * 1.3}
    )
    rows = rows[: size - size // 10].copy()
    for prefix in ("", "naive_"):
        rows[f"{prefix}p_value"] = 2 * stats.norm.sf(abs(rows[f"{prefix}theta"] / rows[f"{prefix}se"]))
        rows[f"{prefix}q_value"] = stats.false_discovery_control(rows[f"{prefix}p_value"])
    rows = rows.assign(
        ci_low=rows.theta - 1.96 * rows.se,
        ci_high=rows.theta + 1.96 * rows.se,
        shrunk_theta=rows.theta * (1 - rows.q_value),
        wrong_sign_probability=rows.q_value,
        detectable_effect=3.5 * rows.se,
        robustness_value=np.tanh(abs(rows.theta)) / 2,
        overlap=0.8,
    ).reindex(range(size))
    rows = rows.assign(
        evaluator=[*names, *(f"user-{number}" for number in range(len(names), size))],
        status=np.where(rows.theta.isna(), "too_few_treated", "tested"),
        n=n,
        n_treated=np.where(rows.theta.isna(), 2, n // 3),
        flagged=rows.q_value <= 0.1,
        group=None,
    )
    return conform_to_schema(rows.assign(trait="treated", market=1, mostly_taste=False), schema.EFFECTS)


def conform_to_schema(rows, fields):
    """Return `rows` with exactly the columns `fields`; missing columns are null."""
    nulls = {"double": np.nan, "timestamp": None}
    missing = {field.name: nulls.get(field.type) for field in fields if field.name not in rows}
    return rows.assign(**missing)[[field.name for field in fields]]


def make_run(rows, run_id="march", settings=(), location="ratings.csv", **summary_changes):
    tested = rows[rows.status == "tested"]
    used = int(rows.n.sum())
    summary = Summary(
        method="calibrated",
        item_factors="als",
        rank=16,
        penalty=0.1,
        fdr=0.1,
        min_effect=0.0,
        trait_level="item",
        zero="majority",
        rows_read=used + 12,
        rows_used=used,
        set_aside={"missing_trait": 9, "repeated_pair": 3, "rare_item": 0},
        evaluators=len(rows),
        statuses=rows.status.value_counts().to_dict(),
        ratings_tested=int(tested.n.sum()),
        variables={
            "rating": Spread(used, 3.52, 1.04, 1, 4, 5),
            "ratings per evaluator": Spread(*_describe_values(rows.n)),
        },
        theta=_summarize_estimates(tested.theta, tested.flagged),
        naive=_summarize_estimates(tested.naive_theta, tested.naive_q_value <= 0.1),
        diagnostics=Diagnostics(1, 1.0, 0.0, overlap=0.8, held_out_r2=0.31),
        shared_gap=Interval(-0.15, -0.17, -0.13),
        biased_share=Interval(0.1, 0.07, 0.14),
    )
    return Run(
        run_id,
        FINISHED_AT,
        Settings.parse(dict(settings)).model_dump(mode="json"),
        {"hcf-spark": "0.1.0", "spark": "4.2.0"},
        {"ratings": Source(location, "csv")},
        replace(summary, **summary_changes),
    )


def make_tables(**frames):
    """Return pandas frames, passed by table name, as result tables."""
    return {
        name: ArrowTable(pa.Table.from_pandas(rows, schema.build_arrow_schema(schema.RESULTS[name]), False))
        for name, rows in frames.items()
    }


def _describe_values(values):
    return len(values), *values.agg(["mean", "std", "min", "median", "max"])


def _summarize_estimates(theta, flagged):
    if theta.empty:
        return None
    return Estimates(
        *_describe_values(theta), int((flagged & (theta > 0)).sum()), int((flagged & (theta < 0)).sum())
    )


def make_groups(names):
    rows = make_effects(10 * len(names), biased=0.3, seed=1).iloc[
        np.linspace(0, 10 * len(names) - 1, len(names))
    ]
    rows = rows.assign(group=names, evaluators=12).replace("too_few_treated", "too_few_evaluators")
    return conform_to_schema(rows.assign(own_se=0.8 * rows.se), schema.GROUP_EFFECTS)


def make_evidence(rows, owners=True):
    """Return ratings for each of `rows`, whose contributions add up to its theta."""
    rng, frames = np.random.default_rng(0), []
    for row in rows.itertuples():
        treated = np.arange(row.n) < row.n_treated
        expected = rng.normal(3.4, 0.6, row.n)
        rating = np.rint(expected + row.theta * treated + rng.normal(0, 0.6, row.n)).clip(1, 5)
        weight = np.where(treated, 1 / row.n_treated, -1 / (row.n - row.n_treated))
        expected += treated * (weight @ (rating - expected) - row.theta)
        items = rng.choice(100 * row.n, row.n, replace=False)
        columns = {
            "rating": rating,
            "treated": treated,
            "expected": expected,
            "contribution": weight * (rating - expected),
        }
        ids = {
            "item": [f"item-{i}" for i in items],
            "owner": [f"owner-{i % 9}" if owners else None for i in items],
        }
        frames.append(pd.DataFrame({"evaluator": row.evaluator, "trait": row.trait, **columns, **ids}))
    return conform_to_schema(pd.concat(frames, ignore_index=True), schema.EVIDENCE)


def make_periods(rows):
    rng = np.random.default_rng(0)
    months = pd.DataFrame({"period": [date(2025, month, 1) for month in range(1, 13)]})
    periods = rows.merge(months, how="cross").assign(n=9, n_treated=3, se=lambda each: 3 * each.se)
    return conform_to_schema(
        periods.assign(theta=rng.normal(periods.theta, periods.se)), schema.PERIOD_EFFECTS
    )


def make_impact(id_column="item", size=200):
    rng = np.random.default_rng(0)
    mean, shift = rng.normal(3.5, 0.4, size), rng.normal(0.03, 0.06, size)
    rows = pd.DataFrame(
        {"mean_rating": mean, "fair_mean": mean + shift, "shift_se": rng.uniform(0.01, 0.08, size)}
    )
    ranks = {
        "rank": rows.mean_rating.rank(ascending=False),
        "fair_rank": rows.fair_mean.rank(ascending=False),
    }
    rows = rows.assign(n=40, n_treated=40, trait="treated", **{k: v.astype(int) for k, v in ranks.items()})
    rows[id_column] = [f"{id_column}-{number}" for number in range(size)]
    return conform_to_schema(rows, schema.IMPACT if id_column == "item" else schema.OWNER_IMPACT)


def make_report_data(rows, **frames):
    """Return what the report collects from the effects `rows`, with the fields in `frames` replaced."""
    return replace(collect_report_data(make_run(rows), make_tables(effects=rows)), **frames)


def make_cases(evaluators, states):
    """Return cases that the run "february" opened and, where their state is "cleared", the run "march" cleared."""
    cleared_run_ids = ["march" if state == "cleared" else None for state in states]
    cases = pd.DataFrame({"evaluator": evaluators, "state": states, "cleared_run_id": cleared_run_ids})
    return cases.assign(trait="treated", opened_run_id="february", opened_theta=0.5, theta=0.4, se=0.1)


def add_conclusions(rows):
    """Return `rows` with `conclusion`, and the fields of the summary that go with it."""
    conclusion = np.select(
        [rows.flagged, rows.ci_high.abs() + rows.ci_low.abs() < 0.4], ["flagged", "cleared"], "inconclusive"
    )
    rows = rows.assign(conclusion=pd.Series(conclusion, rows.index).where(rows.status == "tested"))
    return rows, {"conclusions": rows.conclusion.value_counts().to_dict(), "margin": 0.4}


def parse_list(html, name):
    """Return the rows of the page's list `name`."""
    payload = json.loads(re.search(rf'id="{name}-list"><script[^>]*>(.*?)</script>', html)[1])
    return pd.DataFrame(
        {
            column["key"]: pd.Categorical.from_codes(column["values"], column["categories"])
            if "categories" in column
            else column["values"]
            for column in payload["columns"]
        }
    )
