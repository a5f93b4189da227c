"""Normal mixtures for estimates with known variances: a null component at zero and a grid of biased components."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

LOG_LIKELIHOOD_TOLERANCE = 1e-3  # EM stops at this gain per iteration
MAX_ITERATIONS = 200  # a guard against cycles in any iteration to a tolerance
_BINS_PER_UNIT = 16, 4  # of asinh(z-score), and of log variance


@dataclass(frozen=True)
class Mixture:
    """Normal components, each convolved with an evaluator's sampling variance."""

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    def compute_density(self, residual: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Return densities of shape (components, evaluators), up to a constant factor."""
        total = variance + self.variances[:, None]
        squared = (residual - self.means[:, None]) ** 2 / total
        return np.exp(-np.minimum(squared, 200) / 2) / np.sqrt(total)

    def compute_responsibilities(self, residual: np.ndarray, variance: np.ndarray) -> np.ndarray:
        joint = self.weights[:, None] * self.compute_density(residual, variance)
        return joint / joint.sum(0)


class Histogram(NamedTuple):
    """The mean estimate, mean variance and total weight of each occupied bin."""

    estimate: np.ndarray
    variance: np.ndarray
    counts: np.ndarray


def build_histogram(
    estimate: np.ndarray, variance: np.ndarray, weight: np.ndarray | float = 1.0
) -> Histogram:
    """Bin estimates by z-score and variance, so that the cost of a likelihood does not grow with their number."""
    coordinates = np.arcsinh(estimate / np.sqrt(variance)), np.log(variance / variance.mean())
    row, column = (
        np.rint(values * bins).astype(int) for values, bins in zip(coordinates, _BINS_PER_UNIT, strict=True)
    )
    index = (row - row.min()) * (np.ptp(column) + 1) + column - column.min()
    count, *sums = (
        np.bincount(index, weight * values) for values in (np.ones(len(index)), estimate, variance)
    )
    occupied = count > 1e-9
    return Histogram(
        sums[0][occupied] / count[occupied], sums[1][occupied] / count[occupied], count[occupied]
    )


def build_mixture_grid(min_bias: float, max_bias: float, size: int, relative_sd: float) -> Mixture:
    """Return the null, with half of the weight, and `size` geometrically spaced biases of each sign."""
    magnitudes = np.geomspace(min_bias, max_bias, size)
    means = np.r_[0, magnitudes, -magnitudes]
    return Mixture(np.r_[0.5, np.full(2 * size, 0.25 / size)], means, (relative_sd * means) ** 2)


def fit_weights(prior: Mixture, sample: Histogram, null_pseudocount: float) -> tuple[Mixture, float]:
    """Return the mixture with its weights fitted by EM, and its log posterior."""
    density, weights = prior.compute_density(sample.estimate, sample.variance), prior.weights
    pseudocounts = np.r_[null_pseudocount, np.full(len(weights) - 1, 0.05)]
    log_posterior = -np.inf
    for _ in range(MAX_ITERATIONS):
        marginal = weights @ density
        previous, log_posterior = (
            log_posterior,
            sample.counts @ np.log(marginal) + pseudocounts @ np.log(weights),
        )
        if log_posterior - previous < LOG_LIKELIHOOD_TOLERANCE:
            break
        counts = weights * (density @ (sample.counts / marginal)) + pseudocounts
        weights = counts / counts.sum()
    return replace(prior, weights=weights), float(log_posterior)
