from dataclasses import replace

import numpy as np
import pytest
from doubleml import DoubleMLData, DoubleMLPLR
from sklearn.linear_model import Ridge

from hcf_spark.methods.calibrated.dml import (
    RatingSample,
    compute_slope_moments,
    estimate_gaps,
    fit_slope_prior,
)
from hcf_spark.stats.inference import compute_robustness_value
from hcf_spark.stats.ragged import Groups
from hcf_spark.stats.ridge import Prior

COV = np.array([[0.3, 0.1, 0.0], [0.1, 0.5, -0.2], [0.0, -0.2, 1.0]])
PRIOR = Prior(np.array([1.0, 0.2, 0.0]), COV, 0.8)
THETA = 0.5


def make_sample(sizes, seed=0, treated_share=0.3, treated_noise=1.0):
    """Evaluators with slopes from PRIOR, whose treated items differ from the rest in every feature."""
    rng = np.random.default_rng(seed)
    evaluator_index = np.repeat(np.arange(len(sizes)), sizes)
    treated = np.concatenate([np.arange(n) < treated_share * n for n in sizes])
    features = rng.normal(size=(len(evaluator_index), 3)) + 0.6 * treated[:, None]
    slopes = rng.multivariate_normal(PRIOR.mean, COV, len(sizes))
    noise = np.sqrt(PRIOR.noise) * np.where(treated, treated_noise, 1) * rng.normal(size=len(evaluator_index))
    y = 3 + (features * slopes[evaluator_index]).sum(1) + THETA * treated + noise
    return RatingSample(
        Groups(evaluator_index, len(sizes)), treated, y, features, rng.normal(size=len(evaluator_index))
    )


def estimate(sample, prior):
    return estimate_gaps(sample, prior, np.arange(sample.evaluators.size))[:2]


def fit_doubleml(sample, evaluator):
    """Leave-one-out DoubleML. On features scaled by the prior's root, its penalty is a plain ridge."""
    rows = sample.evaluators.codes == evaluator
    x, n = sample.features[rows], rows.sum()
    y = sample.y[rows] - x @ PRIOR.mean
    data = DoubleMLData.from_arrays(x @ np.linalg.cholesky(COV), y, sample.treated[rows].astype(float))
    model = DoubleMLPLR(data, Ridge(PRIOR.noise), Ridge(PRIOR.noise), draw_sample_splitting=False)
    model.set_sample_splitting([(np.delete(np.arange(n), row), np.array([row])) for row in range(n)])
    return model.fit()


@pytest.mark.filterwarnings("ignore")
def test_closed_form_equals_doubleml_with_the_same_ridge_and_folds():
    sample = make_sample([20, 23, 45])  # the first two share a padded stack
    expected = [fit_doubleml(sample, evaluator).coef[0] for evaluator in range(3)]
    np.testing.assert_allclose(estimate(sample, PRIOR)[0].raw, expected, rtol=1e-8)


@pytest.mark.filterwarnings("ignore")
def test_robustness_value_is_close_to_doublemls():
    sample = make_sample([300])
    (gaps, fit), model = estimate(sample, PRIOR), fit_doubleml(sample, 0)
    model.sensitivity_analysis()
    actual = compute_robustness_value(gaps.raw, fit.confounding_scale)
    np.testing.assert_allclose(actual, model.sensitivity_params["rv"], rtol=0.02)


@pytest.mark.parametrize("treated_noise", [1, 2])
def test_standard_errors_fit_the_errors(treated_noise):
    gaps = estimate(make_sample([60] * 3000, treated_noise=treated_noise), PRIOR)[0]
    assert gaps.raw.mean() == pytest.approx(THETA, abs=0.03)
    assert 0.95 < gaps.variance.mean() / np.mean((gaps.raw - THETA) ** 2) < 1.2


def test_a_constant_on_treated_ratings_moves_that_gap_and_nothing_else():
    sample = make_sample([30, 40, 50])
    shifted = replace(sample, y=sample.y + 7 * (sample.treated & (sample.evaluators.codes == 1)))
    before, after = (estimate(variant, PRIOR)[0] for variant in (sample, shifted))
    np.testing.assert_allclose(after.raw - before.raw, [0, 7, 0], atol=1e-9)
    np.testing.assert_allclose(after.variance, before.variance)
    np.testing.assert_allclose(after.slopes, before.slopes)
    np.testing.assert_allclose(compute_slope_moments(shifted).xy, compute_slope_moments(sample).xy)


@pytest.mark.parametrize("seed", range(3))
def test_row_order_and_units_change_no_test(seed):
    sample = make_sample(np.random.default_rng(seed).integers(20, 90, 40), seed)
    order = np.random.default_rng(seed).permutation(len(sample.y))
    changed = RatingSample(
        Groups(sample.evaluators.codes[order], 40),
        sample.treated[order],
        1e4 + 100 * sample.y[order],
        100 * sample.features[order],
        100 * sample.peer_intercept[order],
    )
    baseline, other = (
        estimate(variant, fit_slope_prior(compute_slope_moments(variant), 0))[0]
        for variant in (sample, changed)
    )
    np.testing.assert_allclose(other.raw / 100, baseline.raw, atol=1e-7)
    np.testing.assert_allclose(other.variance / 100**2, baseline.variance, rtol=1e-6)
    np.testing.assert_allclose(other.peer_gap / 100, baseline.peer_gap, atol=1e-7)


def test_em_recovers_the_slope_prior():
    prior = fit_slope_prior(compute_slope_moments(make_sample([25] * 3000)), controls=0)
    np.testing.assert_allclose(prior.mean, PRIOR.mean, atol=0.06)
    np.testing.assert_allclose(prior.cov, COV, atol=0.08)
    assert prior.noise == pytest.approx(PRIOR.noise, rel=0.02)


def test_a_control_in_tiny_units_adjusts_as_well_as_in_any():
    sample = replace(make_sample([40] * 200), controls=1)
    tiny = replace(sample, features=sample.features * [1, 1, 1e-3])
    baseline, other = (
        estimate(variant, fit_slope_prior(compute_slope_moments(variant), 1))[0] for variant in (sample, tiny)
    )
    np.testing.assert_allclose(other.raw, baseline.raw, atol=1e-6)
    assert baseline.factor_gap.shape == (200, 2)
