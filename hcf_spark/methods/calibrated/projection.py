"""Step 3 by projection: ridge regression of each item's ratings on its raters' factors.

`rater_factors[rater]` is each rating's row of the design matrix.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from hcf_spark.stats.ragged import Groups, Stack, matvec
from hcf_spark.stats.ridge import Prior

_MARGIN = 1.2  # pure-noise eigenvalues vary slightly
_MAX_OVERFIT = 1.5  # the asymptotic value is too low for items with few ratings
_MIN_SHRINKAGE = 1e-3
_MIN_ACTIVE_VARIANCE = 2e-4  # relative to the noise variance; weaker directions are dropped


def remove_overfit(prior: Prior, overfit: float) -> Prior:
    """Return the prior of item factors with the pure-noise variance removed from each eigenvalue.

    Evaluator factors were fitted on these ratings, so surplus dimensions appear to predict them: by about `overfit` ×
    noise, and at most by the smallest eigenvalue. Those dimensions depend on the ALS initialization and carry the
    evaluator's own noise. Both evaluator and item factors are inflated, hence the squared shrinkage.
    """
    intercept_cov, variance, axes = _decompose_covariance(prior)
    floor = _MARGIN * variance.min(initial=_MAX_OVERFIT * overfit * prior.noise)
    variance *= np.maximum(np.maximum(1 - floor / variance, 0) ** 2, _MIN_SHRINKAGE)
    return replace(prior, cov=intercept_cov + np.pad((axes * variance) @ axes.T, (1, 0)))


def find_active_axes(prior: Prior) -> np.ndarray:
    """Return the projection onto the intercept and the eigenvectors with non-negligible variance."""
    _, variance, axes = _decompose_covariance(prior)
    return block_diag(1, axes[:, variance > _MIN_ACTIVE_VARIANCE * prior.noise])


def _decompose_covariance(prior: Prior) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the covariance explained by the item intercept, and the eigendecomposition of the remainder."""
    intercept_cov = np.outer(prior.cov[0], prior.cov[0]) / prior.cov[0, 0]
    variance, axes = np.linalg.eigh((prior.cov - intercept_cov)[1:, 1:])
    return intercept_cov, variance, axes


def predict_ratings(
    items: Groups, rater_factors: np.ndarray, rater: np.ndarray, y: np.ndarray, prior: Prior
) -> np.ndarray:
    """Return the fitted values of each item's ridge regression."""
    result = np.empty(len(y), np.float32)
    for stack, design, _, matrix, target in _iter_regressions(items, rater_factors, rater, y, prior):
        stack.put(result, (design @ np.linalg.solve(matrix, target[..., None]))[..., 0])
    return result


def fit_leave_one_out(
    items: Groups, rater_factors: np.ndarray, rater: np.ndarray, y: np.ndarray, prior: Prior
) -> np.ndarray:
    """Return, for each rating, its item's factors fitted without that rating.

    With A = X'X + penalty and c the factors from all raters, omitting (x, y) gives c − A⁻¹x (y − x'c) / (1 − x'A⁻¹x)
    by the Sherman-Morrison formula.
    """
    result = np.empty((len(y), rater_factors.shape[1]), np.float32)
    for stack, design, ratings, matrix, target in _iter_regressions(items, rater_factors, rater, y, prior):
        inverse = np.linalg.inv(matrix)
        factors, influence = matvec(inverse, target), design @ inverse
        held_out_error = (ratings - matvec(design, factors)) / (1 - np.vecdot(influence, design))
        stack.put(result, factors[:, None] - influence * held_out_error[..., None])
    return result


def _iter_regressions(
    items: Groups, rater_factors: np.ndarray, rater: np.ndarray, y: np.ndarray, prior: Prior
) -> Iterator[tuple[Stack, np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    penalty = prior.penalty
    for stack in items.stacks(rater_factors.shape[1]):
        design, ratings = stack.take(rater_factors, rater), stack.take(y)
        yield (
            stack,
            design,
            ratings,
            design.mT @ design + penalty,
            matvec(design.mT, ratings) + penalty @ prior.mean,
        )
