import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from hcf_spark.stats.inference import HypothesisTest, compute_wilson_interval
from hcf_spark.stats.shrinkage import compute_posterior, estimate_biased_share, fit_bias_prior


def simulate_estimates(seed, share=0.2, size=3000):
    rng = np.random.default_rng(seed)
    truth, se = -0.8 * (rng.random(size) < share), rng.uniform(0.1, 0.4, size)
    return truth, truth + se * rng.normal(size=size), se


def test_shrinking_nears_the_oracle_and_its_sign_errors_are_as_stated():
    truth, theta, se = simulate_estimates(0)
    shrunk, _, wrong_sign = compute_posterior(fit_bias_prior(theta, se), theta, se)
    odds = 0.25 * stats.norm.pdf(theta, -0.8, se) / stats.norm.pdf(theta, 0, se)
    assert np.std(shrunk - truth) < 1.15 * np.std(-0.8 * odds / (1 + odds) - truth)
    assert wrong_sign.mean() == pytest.approx(np.mean(np.sign(shrunk) != np.sign(truth)), abs=0.04)


def test_an_estimate_far_beyond_the_sample_stays_where_it_is():
    _, theta, se = simulate_estimates(0)
    shrunk, _, wrong_sign = compute_posterior(fit_bias_prior(theta, se), np.array([15.0]), np.array([0.2]))
    assert (shrunk[0], wrong_sign[0]) == pytest.approx((15, 0), abs=0.05)


@pytest.mark.parametrize("share", [0, 0.2, 1])
def test_the_interval_holds_the_share_of_biased_evaluators(share):
    actual = estimate_biased_share(*simulate_estimates(1, share)[1:])
    assert actual.low <= share <= actual.high < actual.low + 0.15


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.floats(1e-4, 1e4))
def test_shrinking_scales_with_the_ratings(seed, scale):
    _, theta, se = simulate_estimates(seed, size=200)
    plain, scaled = (
        compute_posterior(fit_bias_prior(k * theta, k * se), k * theta, k * se) for k in (1, scale)
    )
    np.testing.assert_allclose(scaled[0] / scale, plain[0], atol=1e-8)
    np.testing.assert_allclose(scaled.wrong_sign, plain.wrong_sign, atol=1e-8)


@pytest.mark.parametrize("min_effect", [0, 1.5])
def test_the_test_has_its_size_at_the_margin_and_its_power_at_the_detectable_effect(min_effect):
    test, noise = HypothesisTest(0.1, min_effect), stats.t.rvs(30, size=100_000, random_state=0)
    assert np.mean(test.compute_p_value(min_effect + noise, 1.0, 30) < 0.01) == pytest.approx(0.01, abs=0.002)
    detectable = test.compute_detectable_effect(1.0, 30, test.compute_critical_t(30, 0.01))
    assert np.mean(test.compute_p_value(detectable + noise, 1.0, 30) < 0.01) == pytest.approx(0.8, abs=0.01)


def test_wilsons_interval_equals_scipys():
    actual = compute_wilson_interval(7 / 40, 40)
    assert (actual.low, actual.high) == pytest.approx(stats.binomtest(7, 40).proportion_ci(method="wilson"))
