"""Bayesian weighted least squares, for regressions across evaluators."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from hcf_spark.stats.mixture import MAX_ITERATIONS

TOLERANCE = 2e-3  # an iteration stops when its estimates change by this many standard errors
# Prior standard deviations of the trait's shift along one item feature, in that feature's standard deviations.
PRIOR_SCALE_GRID = np.geomspace(0.03, 3, 15)


@dataclass(frozen=True)
class LinearFit:
    coef: np.ndarray
    cov: np.ndarray
    dof: float  # residual degrees of freedom

    def predict_variance(self, design: np.ndarray) -> np.ndarray:
        return np.vecdot(design @ self.cov, design)


@dataclass(frozen=True)
class BayesianRegression:
    """A design matrix whose coefficients have independent zero-mean normal priors.

    `prior_sd` is infinite for an unpenalized coefficient. Where `pooled`, it is multiplied by a common scale, which
    is integrated out under a flat prior: a plug-in estimate would collapse to zero with few evaluators.
    """

    design: np.ndarray
    prior_sd: np.ndarray
    pooled: np.ndarray

    def fit(self, target: np.ndarray, weight: np.ndarray) -> LinearFit:
        weighted = self.design.T * weight
        gram, score = weighted @ self.design, weighted @ target
        prior = (self.prior_sd * np.where(self.pooled, PRIOR_SCALE_GRID[:, None], 1)) ** -2.0
        precision = gram + prior[:, :, None] * np.eye(len(score))
        cov = np.linalg.inv(precision)
        coef = cov @ score
        log_evidence = (coef @ score - np.linalg.slogdet(precision)[1]) / 2
        posterior = special.softmax(log_evidence - (self.pooled.sum() - 1) * np.log(PRIOR_SCALE_GRID))
        mean = posterior @ coef
        within, between = np.tensordot(posterior, cov, 1), ((coef - mean).T * posterior) @ (coef - mean)
        residual_dof = len(target) - np.vdot(within, gram)
        return LinearFit(mean, within + between, max(float(residual_dof), 2))

    def predict_leave_one_out(
        self, fit: LinearFit, target: np.ndarray, weight: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's leave-one-out prediction and its variance."""
        fitted, variance = self.design @ fit.coef, fit.predict_variance(self.design)
        variance = variance / np.maximum(1 - weight * variance, 0.05)
        return fitted - variance * weight * (target - fitted), variance

    def fit_random_effects(self, raw: np.ndarray, variance: np.ndarray) -> tuple[LinearFit, float]:
        """Return the random-effects meta-regression and its between-evaluator variance `tau_squared`."""
        tau_squared = float(raw.var())
        for _ in range(MAX_ITERATIONS):
            weight = 1 / (variance + tau_squared)
            fit = self.fit(raw, weight)
            fitted, prediction_variance = self.predict_leave_one_out(fit, raw, weight)
            step = estimate_excess_variance(raw - fitted, variance + tau_squared + prediction_variance)
            step = max(step, -0.75 * tau_squared)
            if abs(step) * weight.mean() < TOLERANCE:
                break
            tau_squared += step
        return fit, tau_squared


def estimate_excess_variance(
    residual: np.ndarray, variance: np.ndarray, weights: np.ndarray | float = 1.0
) -> float:
    """Return one Fisher scoring step for a variance component that is added to every `variance`."""
    weight = weights / variance**2 + np.finfo(float).tiny
    return float(weight @ (residual**2 - variance) / weight.sum())
