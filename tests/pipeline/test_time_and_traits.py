"""Drift, changes and periods; and several traits in one run."""

import numpy as np
import pandas as pd
from pipeline.shared import get_effects, get_ratings, get_world, run_audit

from hcf_spark.simulate.marketplace import Marketplace
from hcf_spark.simulate.score import score

START_DATE, CHANGE_DATE = pd.Timestamp("2026-01-01"), pd.Timestamp("2026-07-01")


def split_by_trait(audit):
    return dict(list(get_effects(audit).groupby("trait")))


def test_drift_is_no_bias_and_a_change_is_found_and_dated():
    rng = np.random.default_rng(0)
    table = Marketplace(2, 75_000, 300, 900, biased=0, activity_skew=0.2).world().ratings
    year_fraction = rng.random(len(table)) ** np.where(
        table.treated, 0.5, 1.3
    )  # treated items grow more common
    table["day"] = START_DATE + pd.to_timedelta(year_fraction * 365 // 1, "D")
    has_drift, has_change = table.evaluator % 10 == 1, table.evaluator % 10 == 0
    table["rating"] += 3 * has_drift * year_fraction - 1.5 * has_change * table.treated * (
        table.day >= CHANGE_DATE
    )
    audit = run_audit(table, time="day", period="quarter", scale="any", parallelism=2)
    effects = get_effects(audit)
    kind, changed = effects.evaluator.astype(int) % 10, effects.change_q_value <= 0.1
    assert abs(effects.theta[kind == 1].mean()) < 0.1
    assert get_effects(run_audit(table, scale="any")).theta[kind == 1].mean() > 0.3
    assert changed[kind == 0].mean() > 0.8
    assert changed[kind != 0].sum() <= 0.2 * audit.summary.changed == 0.2 * changed.sum()
    assert (effects.changed_at.notna() == changed).all()
    assert (effects.changed_at[kind == 0] - CHANGE_DATE.tz_localize("UTC")).abs().median() < pd.Timedelta(
        days=20
    )

    periods = audit.to_pandas("period_effects").astype({"evaluator": int, "period": "M8[ns]"})
    counts = table.groupby(["evaluator", table.day.dt.to_period("Q").dt.start_time]).treated.agg(
        ["size", "sum"]
    )
    np.testing.assert_array_equal(periods.sort_values(["evaluator", "period"])[["n", "n_treated"]], counts)
    error = periods.theta + 1.5 * (periods.evaluator % 10 == 0) * (periods.period >= CHANGE_DATE)
    assert 0.93 < (error.abs() < 1.96 * periods.se).sum() / error.count() < 0.99


def test_weeks_start_on_monday():
    table = get_ratings().assign(day=lambda t: START_DATE + pd.to_timedelta(t.item % 10, "D"))
    periods = run_audit(table, time="day", period="week").to_pandas("period_effects").period
    assert sorted(map(str, periods.unique())) == ["2025-12-29", "2026-01-05"]


def test_a_trait_correlated_with_the_biased_trait_is_adjusted_for_it():
    table = get_ratings()
    table["imported"] = (np.random.default_rng(0).random(400)[table.item] < 0.1 + 0.7 * table.treated).astype(
        int
    )
    is_biased = (get_world().truth.set_index("evaluator").theta != 0).rename(str)
    confounded = get_effects(run_audit(table, treatment="imported")).loc[is_biased]
    assert confounded.theta.mean() < -4 * confounded.theta.sem()
    audit = run_audit(table, treatment=["imported", "treated"], parallelism=2)
    trait_effects = split_by_trait(audit)
    adjusted = trait_effects["imported"].loc[is_biased]
    assert abs(adjusted.theta.mean()) < 3 * adjusted.theta.sem()
    assert adjusted.flagged.sum() <= 2
    assert score(trait_effects["imported"], get_world().truth.assign(theta=0.0)).coverage >= 0.92
    assert score(trait_effects["treated"], get_world().truth).power >= 0.45
    assert {name: each.flagged for name, each in audit.summary.traits.items()} == {
        name: rows.flagged.sum() for name, rows in trait_effects.items()
    }
    contribution_sums = audit.to_pandas("evidence").groupby(["evaluator", "trait"]).contribution.sum()
    flagged = get_effects(audit).query("flagged").set_index(["evaluator", "trait"]).theta.sort_index()
    pd.testing.assert_series_equal(contribution_sums, flagged, check_names=False)


def test_bias_in_one_trait_moves_no_raw_gap_of_another():
    table = get_ratings().assign(other=lambda t: (t.item % 3 == 0).astype(int))
    biased_table = table.assign(rating=table.rating + 2 * table.other * (table.evaluator % 4 == 0))
    trait_effects = (
        split_by_trait(run_audit(each, treatment=["treated", "other"]))["treated"]
        for each in (table, biased_table)
    )
    np.testing.assert_allclose(*(each.raw_theta for each in trait_effects), atol=1e-4)


def test_collinear_traits_get_a_status():
    table = get_ratings().assign(duplicate=lambda t: t.treated, other=lambda t: (t.item % 3 == 0).astype(int))
    trait_effects = split_by_trait(run_audit(table, treatment=["treated", "duplicate", "other"]))
    for name in ("treated", "duplicate"):
        assert (trait_effects[name].status.mode()[0], trait_effects[name].theta.count()) == (
            "inseparable_traits",
            0,
        )
    assert trait_effects["other"].theta.count() > 250


def test_each_level_is_compared_with_the_most_frequent():
    table = get_ratings().assign(
        kind=lambda t: np.where(t.treated, "new", np.where(t.item % 4, "plain", "rare"))
    )
    audit = run_audit(table, treatment="kind", each_level=True)
    trait_effects = split_by_trait(audit)
    assert (audit.summary.reading.baseline, sorted(trait_effects)) == ("plain", ["kind=new", "kind=rare"])
    assert score(trait_effects["kind=new"], get_world().truth).power >= 0.6
    assert trait_effects["kind=rare"].flagged.sum() <= 3
