"""Likelihood-ratio ordering of tests under a fitted prior distribution of bias.

The ordered p-value is the probability that a random unbiased evaluator has a higher likelihood ratio. It depends only
on the null distribution, so a misspecified prior reduces power and not validity. The prior is cross-fitted on two
halves of the evaluators, so it is independent of the estimate that it orders.
"""

from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np
from scipy import special

from hcf_spark.stats.mixture import Mixture
from hcf_spark.stats.shrinkage import fit_bias_prior

MIN_EVALUATOR_COUNT = 60
_PSEUDOCOUNT = 4  # spread over the biased components, plus as many per 100 biased evaluators
_Z = np.r_[np.linspace(-37, -8.25, 116), np.linspace(-8, 8, 801), np.linspace(8.25, 37, 116)]
_SE_QUANTILES = 40


@dataclass(frozen=True)
class Ordering:
    biased: Mixture
    se: np.ndarray  # quantiles

    def compute_log_ratio(self, z: np.ndarray, se: np.ndarray) -> np.ndarray:
        shape = (-1,) + (1,) * se.ndim  # components come first, which is the fastest axis to reduce
        weights, means, variances = (values.reshape(shape) for values in astuple(self.biased))
        total = 1 + variances / se**2
        log_terms = np.log(weights / np.sqrt(total)) - (z - means / se) ** 2 * (0.5 / total)
        largest = log_terms.max(0)
        return np.log(np.exp(log_terms - largest).sum(0)) + largest + z**2 / 2

    @cached_property
    def _null_distribution(self) -> tuple[np.ndarray, np.ndarray]:
        """Log likelihood ratios in ascending order, and their log survival function under the null."""
        ratio = self.compute_log_ratio(_Z, self.se[:, None]).ravel()
        probability = np.tile(np.gradient(_Z) * np.exp(-(_Z**2) / 2), len(self.se))
        order = np.argsort(ratio)
        return ratio[order], np.log(np.cumsum(probability[order][::-1])[::-1] / probability.sum())

    def compute_p_value(self, z: np.ndarray, se: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(np.interp(self.compute_log_ratio(z, se), *self._null_distribution), 0))

    def find_critical_z(self, se: np.ndarray, cutoff: float, sign: int) -> np.ndarray:
        """Return the smallest |z| of the given `sign` whose ordered p-value is at most `cutoff`."""
        (se_grid, p_values), z = self._p_value_grid, sign * _Z
        return np.interp(se, se_grid, np.where((p_values <= cutoff) & (z > 0), z, z.max()).min(1))

    @cached_property
    def _p_value_grid(self) -> tuple[np.ndarray, np.ndarray]:
        se_grid = np.geomspace(self.se[0] / 10, self.se[-1] * 3, 60)
        return se_grid, self.compute_p_value(_Z, se_grid[:, None])


def compute_normal_score(theta: np.ndarray, se: np.ndarray, dof: np.ndarray) -> np.ndarray:
    """Return the z-score with the same tail probability as Student's t."""
    return -np.sign(theta) * np.maximum(special.ndtri(special.stdtr(dof, -np.abs(theta) / se)), _Z[0])


def fit_ordering(z: np.ndarray, se: np.ndarray, target_se: np.ndarray, signs: tuple[int, ...]) -> Ordering:
    """Fit the ordering for biases of `signs` on `z` and `se`, for other evaluators with standard errors `target_se`."""
    prior = fit_bias_prior(z * se, se)
    components = np.isin(np.sign(prior.means), signs)
    count = prior.weights[components] * len(z)
    count += _PSEUDOCOUNT * (1 + count.sum() / 100) / len(count)
    quantiles = np.quantile(target_se, (np.arange(_SE_QUANTILES) + 0.5) / _SE_QUANTILES)
    return Ordering(
        Mixture(count / count.sum(), prior.means[components], prior.variances[components]), quantiles
    )
