"""Step 5: the meta-regression of raw gaps across evaluators, which defines zero bias."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from hcf_spark.methods.calibrated.blocs import find_blocs, has_clear_majority
from hcf_spark.methods.calibrated.dml import Gaps
from hcf_spark.methods.calibrated.regressors import (
    Regressors,
    compute_matrix_root,
    fit_regressors,
)
from hcf_spark.stats.empirical_null import Observations, fit_null_component
from hcf_spark.stats.mixture import build_histogram
from hcf_spark.stats.records import Record
from hcf_spark.stats.regression import BayesianRegression, LinearFit
from hcf_spark.summary import Bloc, Zero

# Small biases in all evaluators are not distinguishable from residual confounding. `tau_squared` is
# capped at the median sampling variance plus share² × the variance of the fitted confounding, with
NARROW_CONFOUNDING_SHARE = 0.2  # this share when testing for a majority,
WIDE_CONFOUNDING_SHARE = 0.5  # and this share for the standard errors, given a majority
EXTRAPOLATION_ERROR = 1 / 3  # relative standard error of an extrapolated adjustment; checked on `judging-30`
_EPSILON = 1e-200
TAU_SQUARED_DOF = 8  # residual confounding is a product of two factors, so it is heavy-tailed
MAX_TAU_INFLATION = 2  # the mixture attributes those tails to bias, so `tau_squared` is at most tripled


@dataclass(frozen=True)
class MetaRegression:
    """The model of an unbiased evaluator's raw gap."""

    zero: Zero
    regressors: Regressors
    fit: LinearFit
    tau_squared: float  # variance of residual confounding
    blocs: tuple[Bloc, ...] = ()
    tau_inflation: float = 0.0  # `tau_squared` is multiplied by at most 1 + this

    @property
    def shared_gap(self) -> float | None:
        return None if self.zero == "same_items" else float(self.fit.coef[0])

    @property
    def shared_gap_se(self) -> float | None:
        return None if self.zero == "same_items" else float(np.sqrt(self.fit.cov[0, 0]))


class AdjustedGaps(Record):
    theta: np.ndarray
    variance: np.ndarray
    shared_error: np.ndarray  # S, where S @ S.T is the part of the errors' covariance that is common
    dof: np.ndarray  # for Student's t
    taste_gap: np.ndarray  # the part of the naive gap explained by the evaluator's own slopes


def fit_meta_regression(
    gaps: Gaps, feature_cov: np.ndarray, pair_level: bool, reference: Gaps | None = None
) -> MetaRegression:
    """Fit on a sample of evaluators, or on the `reference` evaluators alone."""
    if reference is not None:
        return _fit_reference(reference, fit_regressors(reference, feature_cov, with_taste=True))
    regressors = fit_regressors(gaps, feature_cov, with_taste=not pair_level)
    return _fit_same_items(gaps, regressors) if pair_level else _fit_majority(gaps, regressors)


def adjust_gaps(gaps: Gaps, model: MetaRegression) -> AdjustedGaps:
    """Return theta, the raw gap minus its prediction, with its variance and degrees of freedom."""
    regressors, fit = model.regressors, model.fit
    design = regressors.build_design(gaps)
    shared = design @ compute_matrix_root(fit.cov)
    # For an item-level trait, `tau_squared` already includes the adjustments' error.
    prediction_variance = (
        regressors.compute_adjustment_variance
        if model.zero == "same_items"
        else regressors.compute_slope_variance
    )
    tau_squared = model.tau_squared * np.maximum(gaps.noise / regressors.noise, 1)
    tau_squared *= 1 + model.tau_inflation * gaps.variance / (gaps.variance + tau_squared)
    peer_variance = prediction_variance(gaps, fit) + tau_squared + (shared**2).sum(1)
    dof = peer_variance**2 / (peer_variance**2 / fit.dof + tau_squared**2 / TAU_SQUARED_DOF + _EPSILON)
    variance, dof = combine_variances(gaps, peer_variance, dof)
    return AdjustedGaps(
        gaps.raw - design @ fit.coef, variance, shared, dof, regressors.compute_taste_gap(gaps, design, fit)
    )


def combine_variances(
    gaps: Gaps, peer_variance: np.ndarray, dof: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return sampling variance + `peer_variance`, and its Satterthwaite degrees of freedom."""
    variance = gaps.variance + peer_variance
    return variance, variance**2 / (gaps.variance**2 / gaps.dof + peer_variance**2 / (dof + _EPSILON))


def _fit_reference(reference: Gaps, regressors: Regressors) -> MetaRegression:
    regression = regressors.build_regression(reference)
    variance = compute_model_variance(reference) + _estimate_slope_variance(reference, regressors, regression)
    return MetaRegression("reference", regressors, *regression.fit_random_effects(reference.raw, variance))


def _fit_same_items(gaps: Gaps, regressors: Regressors) -> MetaRegression:
    """Fit slopes that correct step 4's under-adjustment. The constant is a shared bias, and stays in theta."""
    fit, _ = regressors.build_regression(gaps).fit_random_effects(gaps.raw, compute_model_variance(gaps))
    slope = np.arange(len(fit.coef)) > 0
    coef = slope * np.maximum(fit.coef, 0)
    # Positive-part James–Stein shrinkage, jointly: the regressors are collinear, so none is significant alone.
    wald_statistic = coef[1:] @ np.linalg.solve(fit.cov[1:, 1:], coef[1:])
    coef *= max(1 - np.count_nonzero(coef) / (wald_statistic + _EPSILON), 0)
    cov = fit.cov * np.outer(slope, slope) + EXTRAPOLATION_ERROR**2 * np.outer(coef, coef)
    tau_squared = EXTRAPOLATION_ERROR**2 * float(np.mean((regressors.build_design(gaps) @ coef) ** 2))
    return MetaRegression("same_items", regressors, LinearFit(coef, cov, fit.dof), tau_squared)


def _fit_majority(gaps: Gaps, regressors: Regressors) -> MetaRegression:
    regression, raw = regressors.build_regression(gaps), gaps.raw
    slope_variance = _estimate_slope_variance(gaps, regressors, regression)
    variance, model_variance = gaps.variance + slope_variance, compute_model_variance(gaps) + slope_variance
    average, total_tau_squared = regression.fit_random_effects(raw, model_variance)
    expected = regression.design @ average.coef
    # With p coefficients and J peers, a share p / J of the residual sd may be confounding that the fit missed.
    # The cap grows by the excess of that share over the narrow one.
    leverage = np.clip(len(average.coef) / len(raw), NARROW_CONFOUNDING_SHARE, 1)
    unexplained = (leverage**2 - NARROW_CONFOUNDING_SHARE**2) * total_tau_squared
    narrow, wide = (
        float(np.median(variance) + share**2 * expected.var() + unexplained)
        for share in (NARROW_CONFOUNDING_SHARE, WIDE_CONFOUNDING_SHARE)
    )

    fitted, prediction_variance = regression.predict_leave_one_out(
        average, raw, 1 / (model_variance + total_tau_squared)
    )
    initial_blocs = find_blocs(build_histogram(raw - fitted, variance + prediction_variance))
    start = initial_blocs[0].theta if initial_blocs else float(np.median(raw - expected))
    rows = Observations(raw, variance, model_variance, gaps.noise / regressors.noise)
    fit_null = partial(fit_null_component, regression, rows, start)
    null = fit_null(narrow)
    blocs = find_blocs(null.residuals)
    if blocs and not has_clear_majority(blocs, null.share):
        return MetaRegression("undecided", regressors, null.fit, null.tau_squared, blocs)
    # The regression can interpolate one evaluator per coefficient, so those are no evidence of a majority.
    if not blocs and (1 - null.share) * len(raw) > average.dof / 2:
        return MetaRegression(
            "average", regressors, average, total_tau_squared if total_tau_squared < wide else narrow
        )
    if not blocs and null.tau_squared > narrow / 4:  # otherwise the cap was not binding
        null = fit_null(wide)
    return MetaRegression(
        "majority", regressors, null.fit, null.tau_squared, blocs, MAX_TAU_INFLATION * null.data_weight
    )


def compute_model_variance(gaps: Gaps, scale: float | None = None) -> np.ndarray:
    """Return the homoskedastic variance of each gap, times `scale`: by default, `estimate_variance_scale(gaps)`.

    Weights use it, because with skewed ratings the robust variance is correlated with the gap itself.
    """
    return (scale or estimate_variance_scale(gaps)) * gaps.noise * gaps.unit_variance


def estimate_variance_scale(gaps: Gaps) -> float:
    """Return the mean ratio of the robust variance to the homoskedastic one."""
    return float(np.mean(gaps.variance / (gaps.noise * gaps.unit_variance)))


def _estimate_slope_variance(
    gaps: Gaps, regressors: Regressors, regression: BayesianRegression
) -> np.ndarray:
    initial_fit, _ = regression.fit_random_effects(gaps.raw, compute_model_variance(gaps))
    return regressors.compute_slope_variance(gaps, initial_fit)
