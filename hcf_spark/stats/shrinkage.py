"""Empirical Bayes shrinkage: the prior distribution of bias, and each evaluator's posterior."""

from typing import NamedTuple

import numpy as np
from scipy import special

from hcf_spark.stats.mixture import Mixture, build_histogram, build_mixture_grid, fit_weights
from hcf_spark.summary import Interval

_GRID_SIZE = 10
_MIN_BIAS = 1.5  # in standard errors: a smaller bias is not identifiable
_EM_STEPS = 100
_NULL_PSEUDOCOUNT = 10  # shrinks a small table toward "no bias"


class Posterior(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray
    wrong_sign: np.ndarray  # local false sign rate: P(bias is zero or has the other sign)


def fit_bias_prior(theta: np.ndarray, se: np.ndarray) -> Mixture:
    """Fit a point mass at zero plus a grid of normal components of either sign."""
    return fit_weights(_build_mixture_grid(theta, se), build_histogram(theta, se**2), _NULL_PSEUDOCOUNT)[0]


def compute_posterior(prior: Mixture, theta: np.ndarray, se: np.ndarray) -> Posterior:
    # The grid is fitted on a sample: a diffuse last component prevents shrinking estimates outside its range.
    extended = Mixture(
        np.r_[prior.weights, 1e-4],
        np.r_[prior.means, 0],
        np.r_[prior.variances, 100 * prior.means.max() ** 2],
    )
    responsibility = extended.compute_responsibilities(theta, se**2)[1:]
    means = extended.means[1:, None]
    variances = extended.variances[1:, None]
    shrinkage = variances / (variances + se**2)
    mean = means + shrinkage * (theta - means)
    shrunk = (responsibility * mean).sum(0)
    right_sign = (responsibility * special.ndtr(np.sign(shrunk) * mean / (np.sqrt(shrinkage) * se))).sum(0)
    variance = (responsibility * (mean**2 + shrinkage * se**2)).sum(0) - shrunk**2
    return Posterior(shrunk, variance, np.clip(1 - right_sign, 0, 1))


def estimate_biased_share(theta: np.ndarray, se: np.ndarray) -> Interval:
    """Return the weight of the non-null components, with its profile-likelihood interval."""
    density = _build_mixture_grid(theta, se).compute_density(theta, se**2)
    biased = np.sin(np.linspace(0, np.pi / 2, 61)) ** 2  # finest near 0 and 1, where intervals are shortest
    grid_weights = np.full((len(biased), 2 * _GRID_SIZE), 0.5 / _GRID_SIZE)
    for _ in range(_EM_STEPS // 2):
        share = np.column_stack([1 - biased, biased[:, None] * grid_weights])
        counts = (share * (1 / (share @ density) @ density.T))[:, 1:] + 1e-12
        grid_weights = counts / counts.sum(1, keepdims=True)
    log_likelihood = np.log(share @ density).sum(1)
    inside = np.flatnonzero(2 * (log_likelihood.max() - log_likelihood) <= special.chdtri(1, 0.05))
    low, high = biased.take([inside[0] - 1, inside[-1] + 1], mode="clip")
    return Interval(float(biased[log_likelihood.argmax()]), float(low), float(high))


def _build_mixture_grid(theta: np.ndarray, se: np.ndarray) -> Mixture:
    min_bias = _MIN_BIAS * np.quantile(se, 0.25)  # resolution of the most precise estimates
    return build_mixture_grid(min_bias, max(np.abs(theta).max(), 4 * min_bias), _GRID_SIZE, 1 / 4)
