"""Step 4: double machine learning (DML), vectorized over the evaluators of a partition.

Both nuisance functions use one ridge smoother, cross-fitted by closed-form leave-one-out. With v and u the leave-one-
out residuals of trait and rating, theta = v'u / v'v = w'y is linear in the ratings, so its finite-sample variance
follows from the weights w.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from hcf_spark.dataset.scale import Scale
from hcf_spark.methods.calibrated.clusters import (
    MIN_ONE_MINUS_LEVERAGE,
    compute_owner_anova,
    compute_owner_variance,
    compute_robust_dof,
    compute_skewness_slope,
    compute_stratum_variance,
)
from hcf_spark.methods.calibrated.variance_components import VarianceTerms
from hcf_spark.methods.estimates import RatingWeights
from hcf_spark.stats.inference import compute_scale_moments
from hcf_spark.stats.ragged import Groups, Stack, matvec
from hcf_spark.stats.records import Record
from hcf_spark.stats.ridge import Moments, Prior, fit_prior, initialize_prior

_PRIOR_DOF = 8  # weight of the pooled noise variance in each evaluator's, in ratings
_EPSILON = 1e-12  # added to the trait's sum of squares, which is 0 if it does not vary within strata


@dataclass(frozen=True)
class RatingSample:
    """The ratings of some evaluators, each of whom has treated and control ones."""

    evaluators: Groups
    treated: np.ndarray
    y: np.ndarray
    features: np.ndarray  # item factors, then `controls` columns of observed controls
    peer_intercept: np.ndarray  # see item_intercepts.compute_peer_intercepts
    controls: int = 0
    cluster: np.ndarray | None = None
    other_traits: np.ndarray | None = None  # unpenalized regressors
    scale: Scale = field(default_factory=Scale)
    strata: Groups | None = None  # evaluator × stratum
    precision: np.ndarray | None = None  # the setting `weight`, with a mean of 1 for each evaluator
    has_known_zero: bool = False  # see dataset.design

    @cached_property
    def cells(self) -> Groups:
        return Groups(2 * self.evaluators.codes + self.treated, 2 * self.evaluators.size)


class Gaps(Record):
    """Per-evaluator DML estimates, before the meta-regression."""

    raw: np.ndarray  # the DML estimate of the treated-control gap
    variance: np.ndarray
    dof: np.ndarray
    noise: np.ndarray  # variance of a rating
    slopes: np.ndarray  # (evaluators, features): slopes of the rating on item factors and controls
    slope_cov: np.ndarray  # (evaluators, features, features)
    factor_gap: np.ndarray  # (evaluators, item factors): treated minus control
    co_treated_gap: np.ndarray  # its mean over co-treated evaluators; 0 if unknown
    peer_gap: np.ndarray  # the gap in the intercepts of the same items' other raters
    n: np.ndarray
    n_treated: np.ndarray
    market: np.ndarray | None = None
    unit_variance: np.ndarray = None  # type: ignore[assignment]  # per unit of `noise`, if homoskedastic


class FitDiagnostics(Record):
    """One row per row of `Gaps`."""

    local_index: np.ndarray  # in the partition
    overlap: np.ndarray  # share of the trait's variance not explained by the features
    confounding_scale: np.ndarray  # sd of the rating's residual over sd of the trait's
    held_out_sse: np.ndarray  # (evaluators, 2): squared errors with the features, and without
    treated_mean: np.ndarray
    scale_moments: np.ndarray | None = None  # see stats.inference.compute_scale_moments
    change_p: np.ndarray | None = None
    changed_at: np.ndarray | None = None


def compute_precision(evaluators: Groups, weight: np.ndarray | None) -> np.ndarray | None:
    """Return `weight` relative to the evaluator's mean, so that `noise` remains the variance of a typical rating."""
    return None if weight is None else weight / evaluators.mean(weight)[evaluators.codes]


def compute_slope_moments(sample: RatingSample) -> Moments:
    """Return the moments of each evaluator's regression on the features, net of all traits to exclude bias."""
    size, width = sample.evaluators.size, sample.features.shape[1]
    moments = Moments(np.zeros((size, width, width)), np.zeros((size, width)), *np.zeros((2, size)))
    traits = np.column_stack(
        [sample.treated, *([] if sample.other_traits is None else sample.other_traits.T)]
    )
    for stack in sample.evaluators.stacks(width):
        projection = _Projection(stack, sample, traits)
        x, y = projection.take(sample.features), projection.take(sample.y)
        moments.gram[stack.members], moments.xy[stack.members] = x.mT @ x, matvec(x.mT, y)
        moments.yy[stack.members], moments.dof[stack.members] = np.vecdot(y, y), projection.dof
    return moments


def fit_slope_prior(sample: Moments, controls: int) -> Prior:
    """Fit the normal prior of the evaluators' slopes by EM.

    Item factors share their units, so they start from a common variance. That avoids inflating a factor that step 3
    shrank to zero.
    """
    start = initialize_prior(sample)
    variance = start.cov.diagonal().copy()
    factor_columns = slice(1, len(variance) - controls)
    variance[0] = min(variance[0], 1)  # the item intercept is in rating units
    variance[factor_columns] = np.minimum(
        variance[factor_columns], max(_estimate_common_variance(sample, factor_columns), 1)
    )
    return fit_prior(sample, start=replace(start, cov=np.diag(variance)))


def _estimate_common_variance(sample: Moments, columns: slice) -> float:
    """Return the method-of-moments estimate of a common variance of the slopes on `columns`."""
    total = sample.gram.sum(0)
    scale = np.sqrt(total.diagonal()) + 1e-100
    mean = np.linalg.lstsq(total / np.outer(scale, scale), sample.xy.sum(0) / scale, rcond=1e-10)[0] / scale
    score, gram = sample.xy - sample.gram @ mean, sample.gram[:, columns, columns]
    noise = (sample.yy - (sample.xy + score) @ mean) / np.maximum(sample.dof, 1)
    excess = np.square(score[:, columns]).sum() - noise @ np.einsum("nii->n", gram)
    return float(excess / (np.square(gram).sum() or np.inf))


def estimate_gaps(
    sample: RatingSample, prior: Prior, local_index: np.ndarray
) -> tuple[Gaps, FitDiagnostics, RatingWeights, VarianceTerms]:
    """Return each evaluator's DML estimate, diagnostics and variance terms, and each rating's weight and residual."""
    size, width = sample.evaluators.size, sample.features.shape[1]
    raw, noise, imbalance_variance, overlap, trait_variance, trait_squares, residual_dof = np.empty((7, size))
    feature_gap, (held_out_sse, scale_moments) = np.empty((size, width)), np.empty((2, size, 2))
    slopes, slope_cov = np.empty((size, width)), np.empty((size, width, width), np.float32)
    weight, error, one_minus_leverage = np.empty((3, len(sample.y)))
    cluster_error = None if sample.strata is None else np.empty(len(sample.y))
    penalty = prior.penalty
    for stack in sample.evaluators.stacks(width):
        smoother, members = _RidgeSmoother(stack, sample, penalty), stack.members
        t, y = smoother.take(sample.treated), smoother.take(sample.y)
        residual, tt = y - smoother.x @ prior.mean, np.vecdot(t, t) + _EPSILON

        t_residual = smoother.residualize(t)
        v = t_residual / smoother.held_out_scale
        w = smoother.residualize(v / smoother.held_out_scale) / (np.vecdot(v, v) + _EPSILON)[:, None]
        raw[members] = np.vecdot(w, residual)
        feature_gap[members] = matvec(smoother.x.mT, t) / tt[:, None]
        residual -= raw[members, None] * t
        e = smoother.residualize(residual)
        residual_dof[members] = np.maximum(smoother.dof - 1, 0)
        noise[members] = (np.vecdot(residual, e) + _PRIOR_DOF * prior.noise) / (
            residual_dof[members] + _PRIOR_DOF
        )
        imbalance = matvec(smoother.x.mT, w)
        imbalance_variance[members] = np.vecdot(imbalance @ prior.cov, imbalance) / prior.noise

        trait_leverage = t_residual**2 / (np.vecdot(t, t_residual) + _EPSILON)[:, None]
        complement = np.maximum(1 - smoother.total_leverage - trait_leverage, MIN_ONE_MINUS_LEVERAGE)
        stack.put(weight, w)
        stack.put(error, e)
        stack.put(one_minus_leverage, complement)
        if cluster_error is not None:
            stack.put(cluster_error, e / np.sqrt(smoother.within_complement))
        scale_moments[members] = compute_scale_moments(v, e / smoother.held_out_scale, stack.real)
        slopes[members], unit_cov = smoother.fit_slopes(t, y, prior)
        slope_cov[members] = unit_cov * noise[members, None, None]
        trait_squares[members], trait_variance[members] = tt, (np.vecdot(v, v) + _EPSILON) / smoother.n
        overlap[members] = np.minimum(
            np.vecdot(v, v) / tt, _compute_control_overlap(smoother, t, sample.controls)
        )
        held_out_sse[members] = _compute_held_out_sse(smoother, t, y, e / complement)

    evaluators, cells = sample.evaluators, sample.cells
    squared_weights = cells.sum(weight**2).reshape(-1, 2)
    # The bound binds only if the trait does not vary within strata, which leaves all weights zero.
    unit_variance = np.maximum(squared_weights.sum(1), 1 / trait_squares)
    squared_errors, leverage = error**2 / one_minus_leverage, weight**2 / unit_variance[evaluators.codes]
    robust, robust_dof = evaluators.sum(weight**2 * squared_errors), compute_robust_dof(evaluators, leverage)
    if sample.strata is not None and cluster_error is not None:
        *clustered, is_usable = compute_stratum_variance(
            evaluators, sample.strata, weight * cluster_error, leverage
        )
        robust, robust_dof = np.where(is_usable, clustered, [robust, robust_dof])
    terms = VarianceTerms(
        robust=robust,
        robust_dof=np.minimum(robust_dof, np.maximum(residual_dof, 1)),
        regularization=noise * imbalance_variance,
        noise=noise,
        noise_dof=residual_dof + _PRIOR_DOF,
        cell_dof=(cells.counts - 1).reshape(-1, 2),
        squared_weights=squared_weights,
        squared_errors=(cells.mean(squared_errors) * (cells.counts - 1)).reshape(-1, 2),
    )
    if sample.has_known_zero:
        # The robust variance, raised to its value under theta = 0. One rating's share of the pooled noise is the
        # floor, for an evaluator whose errors are all zero.
        skewness_slope = compute_skewness_slope(evaluators, sample.strata or evaluators, weight, error)
        floor = prior.noise * unit_variance / (residual_dof + 1)
        variance, dof = np.maximum(robust + np.maximum(-raw * skewness_slope, 0), floor), terms.robust_dof
    else:
        variance, dof = np.maximum(robust, noise * unit_variance), terms.noise_dof
    if sample.precision is not None:  # back to the scale of the ratings
        weight, error = weight * np.sqrt(sample.precision), error / np.sqrt(sample.precision)
    if sample.cluster is not None:
        clustered_variance, owner_weight = compute_owner_variance(evaluators, sample.cluster, weight, error)
        variance = np.maximum(variance, clustered_variance)
        terms = replace(
            terms, owner_weight=owner_weight, owner_anova=compute_owner_anova(cells, sample.cluster, error)
        )
    factor_gap = feature_gap[:, : width - sample.controls]
    gaps = Gaps(
        raw=raw,
        variance=variance + terms.regularization,
        dof=dof,
        noise=noise,
        slopes=slopes,
        slope_cov=slope_cov,
        factor_gap=factor_gap,
        co_treated_gap=np.zeros_like(factor_gap),
        peer_gap=evaluators.sum(weight * sample.peer_intercept),
        n=evaluators.counts,
        n_treated=cells.counts[1::2],
        unit_variance=unit_variance + imbalance_variance,
    )
    treated_mean = cells.mean(sample.scale.invert(sample.y))[1::2]
    fit = FitDiagnostics(
        local_index, overlap, np.sqrt(noise / trait_variance), held_out_sse, treated_mean, scale_moments
    )
    return gaps, fit, RatingWeights(weight.astype(np.float32), error.astype(np.float32)), terms


class _Projection:
    """Removes each evaluator's unpenalized regressors: an intercept per stratum, and the `free` columns.

    Rows are multiplied by the square root of their precision, so least squares on them is weighted least squares.
    """

    def __init__(self, stack: Stack, sample: RatingSample, free: np.ndarray | None) -> None:
        self.stack, self.n = stack, stack.real.sum(1)
        self.root = None if sample.precision is None else np.sqrt(stack.take(sample.precision))
        self.indicators, self.basis, self.intercept_leverage = None, None, 1 / self.n[:, None]
        if sample.strata is not None or self.root is not None:
            codes, _ = pd.factorize((sample.strata or sample.evaluators).codes[stack.rows].ravel())
            root = (stack.real if self.root is None else self.root).ravel()
            entries = root / np.sqrt(np.bincount(codes, root**2))[codes]
            self.indicators = sparse.csr_array(
                (entries, codes, np.arange(len(codes) + 1))
            )  # orthonormal columns
            self.intercept_leverage = entries.reshape(stack.rows.shape) ** 2
        self.free_leverage = np.zeros(1)
        if free is not None:
            self.basis = _orthonormalize(self.take(free))
            self.free_leverage = np.square(self.basis).sum(2)
        self.dof = self.n - ((self.intercept_leverage + self.free_leverage) * stack.real).sum(1).round()

    def take(self, values: np.ndarray) -> np.ndarray:
        """Return the stack's rows of `values`, scaled and with the unpenalized regressors removed."""
        stacked = self.stack.take(values)
        return self.demean(stacked if self.root is None else (stacked.T * self.root.T).T)

    def demean(self, values: np.ndarray) -> np.ndarray:
        if self.indicators is None:
            values = self.stack.demean(values)
        else:
            rows = values.reshape(self.indicators.shape[0], -1)
            values = values - (self.indicators @ (self.indicators.T @ rows)).reshape(values.shape)
        if self.basis is None:
            return values
        return values - (self.basis @ (self.basis.mT @ np.atleast_3d(values))).reshape(values.shape)


class _RidgeSmoother(_Projection):
    """Per-evaluator ridge regression on the features. The intercepts and the other traits are unpenalized."""

    def __init__(self, stack: Stack, sample: RatingSample, penalty: np.ndarray) -> None:
        super().__init__(stack, sample, sample.other_traits)
        self.penalty, self.x = penalty, self.take(sample.features)
        self.gram = self.x.mT @ self.x
        self.inverse = np.linalg.inv(self.gram + penalty)
        self.influence = self.x @ self.inverse
        slope_leverage = self.free_leverage + np.vecdot(self.influence, self.x)
        self.total_leverage = self.intercept_leverage + slope_leverage
        # Strata's intercepts are not cross-fitted, so that without features theta is the fixed-effects estimate.
        self.within_complement = np.maximum(
            1 - slope_leverage / np.maximum(1 - self.intercept_leverage, 1e-9), 1e-6
        )
        self.held_out_scale = self.within_complement * (1 - 1 / self.n[:, None])

    def residualize(self, values: np.ndarray) -> np.ndarray:
        return self.demean(values) - matvec(self.influence, matvec(self.x.mT, values))

    def fit_slopes(self, t: np.ndarray, y: np.ndarray, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
        """Return the slopes with an unpenalized trait coefficient, and their covariance per unit of noise."""
        xt = matvec(self.x.mT, t)
        tt = np.vecdot(t, t) + _EPSILON
        shift = xt / tt[:, None]
        # Sherman–Morrison: projecting out the trait is a rank-one update of the inverse.
        update = matvec(self.inverse, xt)
        scale = tt - np.vecdot(xt, update)
        inverse = self.inverse + update[:, :, None] * (update / scale[:, None])[:, None]
        xy = matvec(self.x.mT, y) - shift * np.vecdot(t, y)[:, None]
        return matvec(inverse, xy + self.penalty @ prior.mean), inverse


def _orthonormalize(columns: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of each stacked matrix, with zeros for linearly dependent columns."""
    variance, axes = np.linalg.eigh(columns.mT @ columns)
    return columns @ (axes * ((variance > 1e-6) / np.sqrt(np.maximum(variance, 1e-6)))[:, None])


def _compute_control_overlap(smoother: _RidgeSmoother, t: np.ndarray, controls: int) -> np.ndarray | float:
    """Return 1 − R² of the unpenalized regression of the trait on the observed controls."""
    if not controls:
        return 1.0
    gram, xt = smoother.gram[:, -controls:, -controls:], matvec(smoother.x.mT, t)[:, -controls:]
    explained = np.vecdot(xt, matvec(np.linalg.pinv(gram, hermitian=True, rtol=1e-10), xt))
    # With barely more ratings than controls, any trait is fitted exactly.
    is_identified = smoother.dof > np.linalg.matrix_rank(gram, hermitian=True, rtol=1e-10) + 1
    return np.where(is_identified, np.clip(1 - explained / (np.vecdot(t, t) + _EPSILON), 0, 1), 1.0)


def _compute_held_out_sse(
    smoother: _RidgeSmoother, t: np.ndarray, y: np.ndarray, held_out_error: np.ndarray
) -> np.ndarray:
    """Return the leave-one-out sums of squared errors with the features, and with the trait alone."""
    direction = t / (np.vecdot(t, t) + _EPSILON)[:, None]
    complement = 1 - smoother.intercept_leverage - smoother.free_leverage - t * direction
    baseline_error = (y - t * np.vecdot(direction, y)[:, None]) / np.maximum(
        complement, MIN_ONE_MINUS_LEVERAGE
    )
    return np.column_stack(
        [np.vecdot(error**2, complement > 1e-6) for error in (held_out_error, baseline_error)]
    )
