from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from doubleml import DoubleMLData, DoubleMLPLR
from scipy import stats
from sklearn.linear_model import LinearRegression
from statsmodels.stats.weightstats import DescrStatsW

from hcf_spark import EvaluatorBias
from hcf_spark.methods.estimates import Thetas
from hcf_spark.results.conclusions import EquivalenceTest, choose_margin, plan_equivalence_test
from hcf_spark.results.multiple_testing import estimate_null_share, estimate_p_cutoff, fit_testing_model
from hcf_spark.stats.inference import HypothesisTest, compute_robustness_value_alpha, compute_scale_moments
from hcf_spark.summary import Spread

TEST, MARGIN = HypothesisTest(0.1), 0.4


def build_thetas(theta, se, dof=1e6, **fields):
    ones = np.ones(len(theta))
    index = np.arange(len(theta))
    columns = index, 0 * index, 0 * index, theta, se * ones, dof * ones, ones, ones, ones, ones > 0, index % 2
    return replace(Thetas(*columns), **fields)


def simulate_ratings():
    """Of 80 evaluators, 8 have a bias of -1, 8 of +1, and evaluator 16 a precisely measured one of -0.2."""
    rng = np.random.default_rng(0)
    evaluator, item = np.nonzero(
        rng.random((80, 600)) < np.r_[[0.3] * 16, 1, np.linspace(0.05, 0.5, 63)][:, None]
    )
    treated = rng.random(len(item)) < 0.4
    theta = np.r_[[-1] * 8, [1] * 8, -0.2, [0] * 63][evaluator]
    rating = rng.normal(rng.normal(size=600)[item] + theta * treated, 0.6)
    return pd.DataFrame({"evaluator": evaluator, "item": item, "rating": rating, "treated": treated})


def run_audit(**settings):
    audit = EvaluatorBias(rank=2, item_factors="project", **settings).fit(simulate_ratings())
    effects = audit.to_pandas()
    return audit.summary, effects.set_index(effects.evaluator.astype(int)).sort_index()


def test_every_tested_evaluator_has_one_conclusion():
    summary, effects = run_audit(margin=MARGIN, min_ratings=40, parallelism=3, trait_label="new sellers")
    assert 0 < effects.conclusion.isna().sum() == (effects.status != "tested").sum()
    assert summary.conclusions == effects.conclusion.value_counts().to_dict()
    assert (summary.margin, summary.trait_label) == (MARGIN, "new sellers")
    assert summary.typical_flagged_bias == pytest.approx(effects.theta[effects.flagged].abs().median())
    assert effects.conclusion.eq("cleared").tolist() == (effects.equivalence_q_value <= 0.1).tolist()
    assert effects.conclusion.eq("inconclusive").tolist() == (effects.ratings_needed > 0).tolist()
    assert effects.held_out_r2.median() == pytest.approx(1 / 1.36, abs=0.05)
    assert effects.ci_low[16] > -MARGIN
    assert effects.conclusion[16] == "flagged"


@pytest.mark.parametrize(("alternative", "tested_sign"), [("less", -1), ("greater", 1)])
def test_a_bias_in_the_other_direction_is_neither_flagged_nor_cleared(alternative, tested_sign):
    summary, effects = run_audit(alternative=alternative)
    assert summary.alternative == alternative
    assert effects.flagged[tested_sign * effects.theta > 0.7].tolist() == [True] * 8
    opposite = effects[tested_sign * effects.theta < -0.7]
    assert opposite.conclusion.tolist() == ["inconclusive"] * 8
    assert opposite.ratings_needed.isna().all()
    rows = simulate_ratings().query("evaluator == 17")
    welch = stats.ttest_ind(
        rows.rating[rows.treated], rows.rating[~rows.treated], equal_var=False, alternative=alternative
    )
    assert effects.naive_p_value[17] == pytest.approx(welch.pvalue)


def test_equivalence_p_value_equals_statsmodels_and_is_absent_where_zero_is_undecided():
    sample = DescrStatsW(np.random.default_rng(0).normal(0.1, 1, 30))
    thetas = build_thetas(np.full(2, sample.mean), sample.std_mean, 29, decided=np.array([True, False]))
    expected = [sample.ttost_mean(-MARGIN, MARGIN)[0], np.nan]
    np.testing.assert_allclose(EquivalenceTest(MARGIN, 0.1).compute_p_value(thetas), expected)


@pytest.mark.parametrize(
    ("rating", "noise_sd", "expected"),
    [
        (Spread(1000, 3.5, 7.0, 1, 4, 100), 0.751, 0.38),  # a few miscoded ratings inflate the sd
        (Spread(1000, 0.08, 0.27, 0, 0, 1), 0.25, 0.016),
        (Spread(1000, 0.92, 0.27, 0, 1, 1), 0.25, 0.016),
        (Spread(1000, 0.0, 1.0, -3, 0, 3), 0.6, 0.3),
    ],
)
def test_default_margin_is_half_the_noise_and_at_most_a_fifth_of_a_rate(rating, noise_sd, expected):
    assert choose_margin([build_thetas(np.zeros(3), 1, noise=np.full(3, noise_sd**2))], rating) == expected


def decide_tests(thetas):
    model = fit_testing_model(TEST, thetas, True)
    flagged = stats.false_discovery_control(model.compute_weighted_p(thetas)) <= TEST.fdr
    p = np.maximum(EquivalenceTest(MARGIN, 0.1).compute_p_value(thetas), flagged)
    return model, flagged, stats.false_discovery_control(p) <= TEST.fdr


def estimate_growth(model, thetas):
    critical_t = model.compute_critical_t(thetas, estimate_p_cutoff([model], [thetas]))
    equivalence = plan_equivalence_test(MARGIN, [model], [thetas])
    return equivalence.estimate_growth(TEST, thetas, critical_t, *model.compute_posterior(thetas)[:2])


@pytest.mark.parametrize("biased_share", [0.1, 0.7])
def test_ratings_needed_decide_about_four_in_five_and_few_of_the_cleared_are_biased(biased_share):
    rng, sampling_variance, peer_variance = np.random.default_rng(0), 0.2**2, 0.04**2
    bias = -1.01 * MARGIN * (rng.random(3000) < biased_share)
    limit, error = rng.normal(bias, peer_variance**0.5), rng.normal(0, sampling_variance**0.5, 3000)
    se = np.sqrt(sampling_variance + peer_variance)
    thetas = build_thetas(limit + error, se, sampling_variance=np.full(3000, sampling_variance))
    model, flagged, cleared = decide_tests(thetas)
    is_inconclusive = ~(flagged | cleared)
    growth = np.where(is_inconclusive, estimate_growth(model, thetas), 1)
    error = (error + rng.normal(0, np.sqrt(sampling_variance * (growth - 1)))) / growth
    _, flagged, cleared = decide_tests(
        build_thetas(limit + error, np.sqrt(sampling_variance / growth + peer_variance))
    )
    # Above 0.8, since some rows are decided by the others' evidence alone, which relaxes the thresholds.
    assert 0.77 < (flagged | cleared)[is_inconclusive].mean() < 0.9
    assert (bias[cleared] != 0).mean() <= TEST.fdr


def test_no_rating_count_is_given_where_the_peers_variance_prevents_a_decision():
    thetas = build_thetas(np.full(2, 0.1), 0.4, sampling_variance=np.array([0.16, 0.01]))
    assert np.isnan(estimate_growth(fit_testing_model(TEST, thetas, True), thetas)).tolist() == [False, True]


@pytest.mark.parametrize(("biased_count", "correlation"), [(0, 0), (0, 0.5), (21, 0), (21, 0.5)])
def test_estimated_null_share_controls_the_false_discovery_rate(biased_count, correlation):
    rng, is_biased = np.random.default_rng(0), np.arange(30) < biased_count
    base, results = fit_testing_model(TEST, build_thetas(np.zeros(30), 1), True), []
    for _ in range(600):
        z = 2.5 * is_biased + rng.normal(correlation**0.5 * rng.normal(), (1 - correlation) ** 0.5, 30)
        thetas = build_thetas(z, 1)
        model = replace(base, null_share=estimate_null_share(base, thetas))
        flagged, plain = (
            stats.false_discovery_control(each.compute_weighted_p(thetas)) <= TEST.fdr
            for each in (model, base)
        )
        results.append([np.sum(flagged & ~is_biased) / max(flagged.sum(), 1), flagged.sum() - plain.sum()])
    false_share, gain = np.mean(results, axis=0)
    assert false_share <= TEST.fdr + 2 * stats.sem(results)[0]
    assert gain > 1 or not biased_count


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("theta", [0.0, 0.6, -2.5])
def test_robustness_value_alpha_equals_doublemls_on_the_same_residuals(theta):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(150, 2))
    treated = (rng.normal(x[:, 0]) > 0.7).astype(float)
    rating = x.sum(1) + theta * treated + rng.exponential(size=150)
    model = DoubleMLPLR(
        DoubleMLData.from_arrays(x, rating, treated),
        LinearRegression(),
        LinearRegression(),
        draw_sample_splitting=False,
    )
    model.set_sample_splitting([(np.arange(75), np.arange(75, 150)), (np.arange(75, 150), np.arange(75))])
    model.fit().sensitivity_analysis()
    trait_residual = treated - model.predictions["ml_m"].ravel()
    error = rating - model.predictions["ml_l"].ravel() - model.coef * trait_residual
    moments = compute_scale_moments(trait_residual[None], error[None], np.ones((1, 150), bool))
    scale = np.sqrt((error @ error) / (trait_residual @ trait_residual))
    actual = compute_robustness_value_alpha(model.coef, model.se, scale, moments)
    np.testing.assert_allclose(actual, model.sensitivity_params["rva"], atol=2e-5)
