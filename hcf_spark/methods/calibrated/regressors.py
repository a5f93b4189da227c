"""Step 5: the design matrix of the meta-regression."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hcf_spark.methods.calibrated.dml import Gaps
from hcf_spark.stats.ragged import matvec
from hcf_spark.stats.regression import BayesianRegression, LinearFit

# Columns: constant, noise sd (item-level) or own-group taste (pair-level), slopes, two adjustments, `peer_gap`.
SLOPES, ADJUSTMENTS, OWN_ADJUSTMENT = slice(2, -3), slice(-3, -1), -2

_MIN_SYSTEMATIC_SHARE = 0.1  # of the adjustments' variance, to keep their coefficient identified
_NOISE_SLOPE_SD = 0.3  # prior sd of its coefficient: a ceiling effect compresses noise and gap alike
_EPSILON = 1e-200


class _Adjustments(NamedTuple):
    """Two columns: one for the mean slopes, and one for the evaluator's deviation from them."""

    value: np.ndarray
    co_treated: np.ndarray  # the same slopes × the co-treated evaluators' factor gap
    draw_variance: np.ndarray  # variance of `value` from the random draw of items
    slope_variance: np.ndarray  # variance of `value` from error in the slopes

    @property
    def sampling_variance(self) -> np.ndarray:
        return self.draw_variance + self.slope_variance


@dataclass(frozen=True)
class Regressors:
    """The fitted transformation from `Gaps` to the design matrix.

    An *adjustment* is slopes × factor gap: the part of a gap that item factors explain. Shrunk factors adjust
    correctly for randomly drawn items and under-adjust otherwise, so the regressor is its systematic part.
    """

    feature_cov: np.ndarray
    mean_slopes: np.ndarray
    root: np.ndarray  # maps slopes to rating units; no columns if slopes are not regressors
    own_group_scale: float | None  # converts `_compute_own_group_taste` to rating units; None if item-level
    constant: np.ndarray  # regression of the adjustments on `co_treated`: constant,
    co_treated_slope: np.ndarray  # slope,
    systematic_variance: np.ndarray  # and residual variance net of sampling variance
    column_means: np.ndarray
    noise: float  # median over evaluators

    def build_design(self, gaps: Gaps) -> np.ndarray:
        adjustments = _compute_adjustments(gaps, self.mean_slopes, self.feature_cov)
        expected = self.constant + self.co_treated_slope * adjustments.co_treated
        systematic = expected + self._compute_shrinkage(adjustments.sampling_variance) * (
            adjustments.value - expected
        )
        columns = [
            np.ones(len(gaps.raw)),
            _NOISE_SLOPE_SD * np.sqrt(gaps.noise)
            if self.own_group_scale is None
            else self.own_group_scale * _compute_own_group_taste(gaps),
            gaps.slopes @ self.root,
            systematic,
            gaps.peer_gap,
        ]
        return np.column_stack(columns) - self.column_means

    def build_regression(self, gaps: Gaps) -> BayesianRegression:
        pooled = np.zeros(len(self.column_means), bool)
        pooled[SLOPES] = True
        return BayesianRegression(self.build_design(gaps), np.r_[np.inf, np.ones(len(pooled) - 1)], pooled)

    def compute_slope_variance(self, gaps: Gaps, fit: LinearFit) -> np.ndarray:
        """Return the prediction variance due to error in each evaluator's slopes."""
        slopes = np.outer(fit.coef[SLOPES], fit.coef[SLOPES]) + fit.cov[SLOPES, SLOPES]
        return np.tensordot(gaps.slope_cov, self.root @ slopes @ self.root.T)

    def compute_adjustment_variance(self, gaps: Gaps, fit: LinearFit) -> np.ndarray:
        """Return the prediction variance due to error in the systematic part of each adjustment."""
        adjustments = _compute_adjustments(gaps, self.mean_slopes, self.feature_cov)
        slope = fit.coef[ADJUSTMENTS]
        # Slope error enters both step 4's adjustment, which counted it once, and this extrapolation.
        from_slopes = adjustments.slope_variance @ ((1 + slope) ** 2 - 1)
        return (
            from_slopes
            + self._compute_shrinkage(adjustments.sampling_variance) * adjustments.draw_variance @ slope**2
        )

    def compute_taste_gap(self, gaps: Gaps, design: np.ndarray, fit: LinearFit) -> np.ndarray:
        """Return the part of the gap that steps 4 and 5 attribute to the evaluator's own slopes."""
        columns = np.r_[np.arange(len(fit.coef))[SLOPES], OWN_ADJUSTMENT]
        return (
            _compute_adjustments(gaps, self.mean_slopes, self.feature_cov).value[:, 1]
            + design[:, columns] @ fit.coef[columns]
        )

    def _compute_shrinkage(self, sampling_variance: np.ndarray) -> np.ndarray:
        return self.systematic_variance / (self.systematic_variance + sampling_variance + _EPSILON)


def fit_regressors(gaps: Gaps, feature_cov: np.ndarray, with_taste: bool) -> Regressors:
    """Fit the regressors. The constant is the mean evaluator's gap if `with_taste`, else that at zero adjustment."""
    mean_slopes = gaps.slopes.mean(0)
    adjustments = _compute_adjustments(gaps, mean_slopes, feature_cov)
    co_treated_slope = _fit_co_treated_slope(adjustments)
    sampling_variance = adjustments.sampling_variance.mean(0)
    residual = adjustments.value - co_treated_slope * adjustments.co_treated
    constant = shrink_to_zero(residual.mean(0), sampling_variance / len(residual))
    systematic_variance = np.maximum(
        residual.var(0) - sampling_variance, _MIN_SYSTEMATIC_SHARE * residual.var(0)
    )
    root = compute_matrix_root(feature_cov) if with_taste else feature_cov[:, :0]
    regressors = Regressors(
        feature_cov,
        mean_slopes,
        root,
        None
        if with_taste
        else adjustments.value[:, 1].mean() / (_compute_own_group_taste(gaps).mean() or np.inf),
        constant,
        co_treated_slope,
        systematic_variance,
        np.zeros(root.shape[1] + 5),
        float(np.median(gaps.noise)),
    )
    column_means = np.r_[0, regressors.build_design(gaps)[:, 1:].mean(0)]
    if not with_taste:
        column_means[:-1] = 0
    return replace(regressors, column_means=column_means)


def compute_matrix_root(cov: np.ndarray) -> np.ndarray:
    """Return R with R @ R.T = `cov`, which may be singular."""
    values, vectors = np.linalg.eigh(cov)
    return vectors * np.sqrt(np.maximum(values, 0))


def _compute_adjustments(gaps: Gaps, mean_slopes: np.ndarray, feature_cov: np.ndarray) -> _Adjustments:
    gap, k = gaps.factor_gap, gaps.factor_gap.shape[1]
    slopes = np.stack(np.broadcast_arrays(mean_slopes, gaps.slopes - mean_slopes), axis=1)[..., :k]
    inverse_counts = 1 / gaps.n_treated + 1 / (gaps.n - gaps.n_treated)
    return _Adjustments(
        value=np.vecdot(slopes, gap[:, None]),
        co_treated=np.vecdot(slopes, gaps.co_treated_gap[:, None]),
        draw_variance=np.vecdot(slopes @ feature_cov[:k, :k], slopes) * inverse_counts[:, None],
        slope_variance=np.outer(_compute_slope_error(gaps, gap), [0, 1]),
    )


def _compute_slope_error(gaps: Gaps, factor_gap: np.ndarray) -> np.ndarray:
    """Return the posterior variance of slopes × `factor_gap`."""
    k = factor_gap.shape[1]
    return np.vecdot(factor_gap, matvec(gaps.slope_cov[:, :k, :k], factor_gap.astype(gaps.slope_cov.dtype)))


def _compute_own_group_taste(gaps: Gaps) -> np.ndarray:
    """Return a multiple of the taste for one's own group that step 4's prior removed from the slopes.

    If slopes lean toward the group's factor gap c, shrinkage leaves a bias proportional to c' `slope_cov` c.
    """
    return _compute_slope_error(gaps, gaps.co_treated_gap)


def _fit_co_treated_slope(adjustments: _Adjustments) -> np.ndarray:
    """Return the non-negative, shrunk slope of the adjustments on those of the co-treated evaluators."""
    value, co_treated = (values - values.mean(0) for values in (adjustments.value, adjustments.co_treated))
    squares = np.square(co_treated).sum(0) + _EPSILON
    slope = (co_treated * value).sum(0) / squares
    # Heteroskedasticity-robust variance: both variables scale with the evaluator's slopes.
    influence = co_treated * (value - slope * co_treated) / squares
    return shrink_to_zero(np.maximum(slope, 0), np.square(influence).sum(0))


def shrink_to_zero(estimate: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Positive-part shrinkage: `estimate` × max(1 − `variance` / `estimate`², 0)."""
    return estimate * np.maximum(estimate**2 - variance, 0) / (estimate**2 + _EPSILON)
