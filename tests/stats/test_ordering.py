import numpy as np
import pytest
from scipy import stats

from hcf_spark.methods.calibrated.change_point import find_change_point
from hcf_spark.methods.estimates import Thetas
from hcf_spark.results.multiple_testing import estimate_p_cutoff, fit_testing_model
from hcf_spark.stats.inference import HypothesisTest
from hcf_spark.stats.ragged import Groups


def simulate_thetas(bias, seed=0):
    rng, count = np.random.default_rng(seed), len(bias)
    se, ones = rng.lognormal(np.log(0.25), 0.4, count), np.ones(count)
    theta = bias + se * rng.standard_t(30, count)
    return Thetas(
        np.arange(count),
        0 * ones,
        0 * ones,
        theta,
        se,
        30 * ones,
        ones,
        ones,
        ones,
        ones,
        np.arange(count) % 2,
    )


def test_ordered_p_values_are_uniform_under_the_null():
    model = fit_testing_model(HypothesisTest(0.1), simulate_thetas(-0.6 * (np.arange(3000) % 5 == 0)), True)
    p = model.compute_weighted_p(simulate_thetas(np.zeros(100_000), seed=1))
    for level in (0.001, 0.01, 0.1):
        assert np.mean(p <= level) == pytest.approx(level, rel=0.2)


def test_ordering_finds_more_than_plain_p_values_at_the_same_rate():
    bias, rates = -0.6 * (np.arange(3000) % 10 < 1), []
    for seed in range(8):
        thetas = simulate_thetas(np.random.default_rng(seed).permutation(bias), seed)
        biased = np.random.default_rng(seed).permutation(bias) != 0
        flags = [
            stats.false_discovery_control(
                fit_testing_model(HypothesisTest(0.1), thetas, use).compute_weighted_p(thetas)
            )
            <= 0.1
            for use in (True, False)
        ]
        rates.append([np.mean(~biased[flags[0]]), *(each[biased].mean() for each in flags)])
    false, ordered, plain = np.mean(rates, axis=0)
    assert false <= 0.115
    assert ordered > 1.15 * plain


def test_large_bias_of_the_opposite_sign_is_detected():
    bias = np.r_[2.0, -0.6 * (np.arange(1, 3000) % 5 == 0)]
    thetas = simulate_thetas(bias)
    assert (
        stats.false_discovery_control(
            fit_testing_model(HypothesisTest(0.1), thetas, True).compute_weighted_p(thetas)
        )[0]
        < 0.01
    )


@pytest.mark.parametrize(
    ("count", "test"), [(40, HypothesisTest(0.1)), (3000, HypothesisTest(0.1, min_effect=0.2))]
)
def test_few_evaluators_or_min_effect_disable_ordering(count, test):
    thetas = simulate_thetas(-0.6 * (np.arange(count) % 5 == 0))
    np.testing.assert_array_equal(
        fit_testing_model(test, thetas, True).compute_weighted_p(thetas),
        test.compute_p_value(thetas.theta, thetas.se, 30),
    )


@pytest.mark.parametrize(("alternative", "hardest_sign"), [("two-sided", 1), ("less", -1), ("greater", 1)])
def test_the_detectable_effect_is_flagged_four_times_in_five_with_the_harder_sign(alternative, hardest_sign):
    thetas, test = simulate_thetas(-0.6 * (np.arange(4000) % 5 == 0)), HypothesisTest(0.1, 0, alternative)
    model = fit_testing_model(test, thetas, True)
    cutoff, null = estimate_p_cutoff([model], [thetas]), simulate_thetas(np.zeros(4000), 1)
    size = test.compute_detectable_effect(null.se, null.dof, model.compute_critical_t(null, cutoff).max(0))
    power = {
        sign: np.mean(model.compute_weighted_p(simulate_thetas(sign * size, 1)) <= cutoff)
        for sign in test.signs
    }
    assert min(power.values()) == power[hardest_sign] == pytest.approx(0.8, abs=0.03)


def test_p_values_of_a_change_hold_their_level_under_drift():
    rng, evaluators, n = np.random.default_rng(0), 4000, 120
    time = rng.random(evaluators * n).round(2)
    cells = Groups(
        2 * np.arange(evaluators).repeat(n) + (rng.random(len(time)) < 0.2 + 0.3 * time), 2 * evaluators
    )
    p, _ = find_change_point(
        cells, time, rng.normal(0.5 * time, 2), np.full(evaluators, 4.0), np.full(evaluators, 1e6)
    )
    for level in (0.01, 0.05):
        assert 0.5 * level < np.mean(p <= level) < 1.2 * level
