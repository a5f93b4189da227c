"""Reference panels, groups, controls, clusters, ranking and `check`, each against known truth."""

import numpy as np
import pandas as pd
import pytest
from pipeline.shared import get_effects, get_ratings, get_world, run_audit
from scipy import stats

from hcf_spark import EvaluatorBias, check_audit
from hcf_spark.simulate.marketplace import Marketplace
from hcf_spark.simulate.score import score


def test_a_reference_panel_recovers_a_bias_that_all_others_share():
    truth, table = get_world().truth, get_ratings()
    panel = truth[truth.theta == 0].head(100)
    truth = truth.assign(theta=truth.theta + 0.8 * ~truth.evaluator.isin(panel.evaluator))
    table["rating"] += 0.8 * table.treated * ~table.evaluator.isin(panel.evaluator)
    audit = EvaluatorBias().fit(table, reference=panel[["evaluator"]])
    scores = score(get_effects(audit), truth)
    assert (audit.summary.zero, audit.summary.statuses["reference"]) == ("reference", 100)
    assert abs(scores.bias) < 0.1
    assert scores.coverage >= 0.9


def test_two_equal_blocs_leave_nobody_flagged(two_bloc_audit):
    audit = two_bloc_audit
    assert (audit.summary.zero, len(audit.summary.blocs), audit.summary.flagged) == ("undecided", 2, 0)
    assert not get_effects(audit).flagged.any()


def test_groups_pool_evaluators_with_too_few_ratings_to_test():
    market = Marketplace(
        3, 40_000, 4000, 300, biased=0, activity_skew=1.2, regions=8, region_effect=-0.6
    ).world()
    table = market.ratings.assign(region=lambda t: t.region.astype(str).mask(t.evaluator == 0, "alone"))
    audit = run_audit(table, group_by="region", parallelism=3)
    groups = audit.to_pandas("group_effects").set_index("group").sort_index()
    truth = market.truth.groupby(market.truth.region.astype(str)).theta.mean()
    assert groups.status["alone"] == "too_few_evaluators"
    tested = groups.drop("alone")
    assert tested.q_value.idxmin() == truth.idxmin()
    assert tested.flagged[truth.idxmin()]
    assert (np.abs(tested.theta - truth) < 3 * tested.se).all()
    assert tested.evaluators.sum() > 4 * audit.summary.tested
    np.testing.assert_allclose(tested.q_value, stats.false_discovery_control(tested.p_value))


def test_controls_remove_a_confounder_and_min_effect_moves_the_test():
    table, rng = get_ratings(), np.random.default_rng(0)
    delay = rng.normal(size=len(table)) + 1.5 * table.treated * (table.evaluator % 5 == 0)
    table = table.assign(
        delay=delay, weekday=rng.choice(list("abc"), len(table)), rating=table.rating - 0.8 * delay
    )
    effects = get_effects(run_audit(table, controls="delay,weekday", min_effect=0.3))
    confounded = effects[effects.evaluator.astype(int) % 5 == 0]
    assert abs(score(confounded, get_world().truth).bias) < 0.15
    assert score(confounded, get_world().truth, naive=True).bias < -0.9
    tested = effects[effects.status == "tested"]
    assert (tested.p_value[tested.theta.abs() < 0.3] > 0.5).all()
    assert (tested.theta[tested.flagged].abs() > 0.3 + 1.5 * tested.se[tested.flagged]).all()
    assert tested.flagged.any()


def test_cluster_keeps_coverage_under_a_shock_shared_by_an_owners_items():
    table = get_ratings().assign(owner=lambda t: 2 * (t.item % 8) + t.treated)
    shock = np.random.default_rng(0).normal(0, 0.8, (300, 16))
    table["rating"] += shock[table.evaluator, table.owner]
    assert score(get_effects(run_audit(table, cluster="owner")), get_world().truth).coverage >= 0.92


def test_shrinkage_power_and_sensitivity_columns_agree_with_the_truth(baseline):
    tested = get_effects(baseline).query("status == 'tested'")
    truth = get_world().truth.set_index(get_world().truth.evaluator.astype(str)).theta[tested.index]
    assert np.std(tested.shrunk_theta - truth) < 0.7 * np.std(tested.theta - truth)
    assert tested.wrong_sign_probability[truth == 0].mean() > 0.8
    assert (tested.detectable_effect / tested.se).between(2.8, 5).all()
    # With r of both variances explained, DoubleML's bound on confounding is scale · r / √(1 - r).
    value = tested.robustness_value
    scale = tested.theta.abs() * np.sqrt(1 - value) / value
    assert (scale / np.sqrt(tested.n) / tested.se).median() == pytest.approx(0.9, abs=0.15)
    share = baseline.summary.biased_share
    assert share.low <= (truth != 0).mean() <= share.high < 0.4


def test_check_finds_the_bias_that_it_plants():
    check = check_audit(EvaluatorBias(), get_ratings(), trials=1, effects=[-0.1, -2.0], biased=0.15)
    power = pd.DataFrame(map(vars, check.power_table)).groupby("effect").sum()
    assert (power.flagged / power.biased)[-2.0] > 0.9
    assert (power.flagged / power.biased)[-0.1] < 0.3
    assert check.power.estimate == pytest.approx(power.flagged.sum() / power.biased.sum())
    assert check.coverage.estimate >= 0.9
    assert check.false_flag_rate.low <= 0.1
    assert "Coverage" in str(check)
