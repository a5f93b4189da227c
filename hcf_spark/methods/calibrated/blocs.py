"""Detection of two blocs of evaluators, by a two-component normal mixture of the residuals."""

import numpy as np

from hcf_spark.stats.mixture import LOG_LIKELIHOOD_TOLERANCE, MAX_ITERATIONS, Histogram, Mixture
from hcf_spark.stats.regression import estimate_excess_variance
from hcf_spark.summary import Bloc

MIN_BLOC_SHARE = 0.2  # of all evaluators
MIN_MAJORITY_SHARE = 0.62  # of the two blocs together
MAX_OUTLIER_SHARE = 0.1


def find_blocs(residuals: Histogram) -> tuple[Bloc, ...]:
    """Return two blocs, larger first, if both are large, separated and favoured by BIC; otherwise none."""
    evaluator_count = residuals.counts.sum()
    if evaluator_count < 8:
        return ()
    candidates = (_fit_blocs(residuals, start) for start in ([0.25, 0.75], [0.1, 0.6], [0.4, 0.9]))
    two, log_likelihood = max(candidates, key=lambda candidate: candidate[1])
    gain = log_likelihood - _fit_blocs(residuals, [0.5])[1]
    distance = abs(two.means[0] - two.means[1])
    median_se = np.sqrt(_compute_quantiles(residuals.variance, residuals.counts, [0.5])[0])
    distinct = distance > max(2 * np.sqrt(two.variances[:2]).sum(), median_se)
    if not distinct or two.weights[:2].min() < MIN_BLOC_SHARE or gain < 1.5 * np.log(evaluator_count):  # BIC
        return ()
    return tuple(Bloc(float(two.weights[k]), float(two.means[k])) for k in np.argsort(-two.weights[:2]))


def has_clear_majority(blocs: tuple[Bloc, ...], null_share: float) -> bool:
    """Compare the mean of two estimates of the majority's share with `MIN_MAJORITY_SHARE`."""
    return (blocs[0].share / sum(bloc.share for bloc in blocs) + null_share) / 2 >= MIN_MAJORITY_SHARE


def _compute_quantiles(values: np.ndarray, count: np.ndarray, quantiles: list[float]) -> np.ndarray:
    return np.quantile(values, quantiles, weights=count, method="inverted_cdf")


def _fit_blocs(residuals: Histogram, quantiles: list[float]) -> tuple[Mixture, float]:
    """Fit normal components by EM, initialized at `quantiles`, plus a diffuse last component for outliers."""
    residual, variance, count = residuals
    bloc_count, total_variance = (
        len(quantiles),
        np.cov(residual, aweights=count, ddof=0) + _compute_quantiles(variance, count, [0.5])[0],
    )
    weights = np.r_[np.full(bloc_count, 0.98 / bloc_count), 0.02]
    means = _compute_quantiles(residual, count, [*quantiles, 0.5])
    variances = np.r_[np.full(bloc_count, total_variance / 20), 9 * total_variance]
    log_likelihood = -np.inf
    for _ in range(MAX_ITERATIONS):
        joint = weights[:, None] * Mixture(weights, means, variances).compute_density(residual, variance)
        previous, log_likelihood = log_likelihood, count @ np.log(joint.sum(0))
        if abs(log_likelihood - previous) < LOG_LIKELIHOOD_TOLERANCE:
            break
        responsibility = joint * (count / joint.sum(0))
        counts = responsibility.sum(1) + 0.01
        outlier_share = min(counts[-1] / counts.sum(), MAX_OUTLIER_SHARE)
        weights = np.append((1 - outlier_share) * counts[:-1] / counts[:-1].sum(), outlier_share)
        for k in range(bloc_count):
            total = variance + variances[k]
            means[k] = np.average(residual, weights=responsibility[k] / total)
            variances[k] = max(
                variances[k] + estimate_excess_variance(residual - means[k], total, responsibility[k]), 0
            )
    return Mixture(weights, means, variances), log_likelihood
