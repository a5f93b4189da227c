import numpy as np
import pytest

from hcf_spark.dataset.partitions import ItemPartition
from hcf_spark.methods.calibrated.item_intercepts import (
    Intercepts,
    compute_peer_intercepts,
    fit_item_model,
    sample_anova_sums,
)
from hcf_spark.methods.calibrated.projection import fit_leave_one_out, predict_ratings, remove_overfit
from hcf_spark.stats.ragged import Groups
from hcf_spark.stats.ridge import Prior

PRIOR = Prior(np.array([0.3, 0.0, -0.1]), np.array([[1.0, 0.2, 0.0], [0.2, 0.5, 0.1], [0.0, 0.1, 0.3]]), 0.7)


def make_ratings(seed):
    """Items with 1 to 12 raters, in no order."""
    rng = np.random.default_rng(seed)
    item = rng.permutation(np.repeat(np.arange(12), np.arange(1, 13)))
    rater_factors = np.column_stack([np.ones(30), rng.normal(size=(30, 2))])
    return Groups(item, 12), rater_factors, rng.integers(30, size=len(item)), rng.normal(size=len(item))


def compute_posterior_mean(design, y):
    """In the covariance form, which the product does not use."""
    gain = PRIOR.cov @ design.T @ np.linalg.inv(design @ PRIOR.cov @ design.T + PRIOR.noise * np.eye(len(y)))
    return PRIOR.mean + gain @ (y - design @ PRIOR.mean)


@pytest.mark.parametrize("seed", range(3))
def test_leaving_a_rating_out_equals_refitting_without_it(seed):
    items, rater_factors, rater, y = make_ratings(seed)
    others = (items.codes == items.codes[:, None]) & ~np.eye(len(y), dtype=bool)
    expected = [compute_posterior_mean(rater_factors[rater[rows]], y[rows]) for rows in others]
    np.testing.assert_allclose(fit_leave_one_out(items, rater_factors, rater, y, PRIOR), expected, atol=1e-6)


def test_fitted_ratings_are_the_posterior_means():
    items, rater_factors, rater, y = make_ratings(0)
    factors = np.array(
        [
            compute_posterior_mean(rater_factors[rater[items.codes == k]], y[items.codes == k])
            for k in range(12)
        ]
    )
    expected = (factors[items.codes] * rater_factors[rater]).sum(1)
    np.testing.assert_allclose(predict_ratings(items, rater_factors, rater, y, PRIOR), expected, atol=1e-6)


def test_only_directions_at_the_noise_floor_are_shrunk():
    prior = Prior(np.zeros(4), np.diag([1, 0.5, 0.011, 0.01]), 1.0)
    shrinkage = remove_overfit(prior, overfit=0.02).cov.diagonal() / prior.cov.diagonal()
    assert shrinkage[0] == pytest.approx(1)
    assert shrinkage[1] > 0.9
    assert 0 < shrinkage[2:].min() <= shrinkage[2:].max() < 0.01


def test_weakest_direction_is_retained_without_surplus_rank():
    prior = Prior(np.zeros(3), np.diag([1, 0.5, 0.4]), 1.0)
    assert remove_overfit(prior, overfit=0.01).cov[2, 2] > 0.35


def build_item_partition(rater, item, y=None, is_peer=None):
    raters, items = np.arange(rater.max() + 1), np.arange(item.max() + 1)
    is_peer = raters >= 0 if is_peer is None else is_peer
    return ItemPartition(item, rater, item % 2, y, None, items, raters, None, None, is_peer)


def test_intercept_penalty_is_noise_over_intercept_variance_of_the_peers():
    rng = np.random.default_rng(0)
    rater, item = rng.integers(300, size=30_000), rng.integers(3000, size=30_000)
    y = (rng.normal(0, 0.5, 3000)[item] + rng.normal(size=len(item))) * np.where(rater < 10, 20, 1)
    ratings = build_item_partition(rater, item, y, is_peer=np.arange(300) >= 10)
    sums = sample_anova_sums(ratings, Intercepts(None, rating_counts=np.bincount(rater)), quota=0)
    assert fit_item_model(sums).penalty == pytest.approx(4, rel=0.1)


def test_peer_intercepts_recover_the_cohort_intercept():
    rater, item = np.nonzero(np.kron(np.eye(2), np.ones((50, 8))))
    intercepts = np.column_stack([np.repeat([1.0, -1.0], 50), np.zeros(100)])
    actual = compute_peer_intercepts(build_item_partition(rater, item), intercepts, 100)
    np.testing.assert_allclose(actual, intercepts[rater, 0], atol=0.02)


def test_peer_intercepts_are_zero_in_a_complete_design():
    rater, item = np.nonzero(np.ones((10, 6)))
    intercepts = np.random.default_rng(0).normal(size=(10, 2))
    actual = compute_peer_intercepts(build_item_partition(rater, item), intercepts - intercepts.mean(0), 10)
    np.testing.assert_allclose(actual, 0, atol=1e-6)
