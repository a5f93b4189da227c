"""Step 4: variance components that are pooled over the evaluators, and so over all partitions.

One evaluator's few treated ratings cannot show whether they are noisier than the control ratings. All evaluators'
can, and they also show how far one evaluator may depart from that model.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from hcf_spark.methods.calibrated.clusters import estimate_owner_component
from hcf_spark.stats.records import Record

if TYPE_CHECKING:
    from hcf_spark.methods.calibrated.dml import Gaps

_TOLERANCE, _MAX_ITERATIONS = 1e-9, 100


class VarianceTerms(Record):
    """One row per row of `Gaps`."""

    robust: np.ndarray  # the HC2 or CR2 variance
    robust_dof: np.ndarray
    regularization: np.ndarray  # the expected squared bias of the ridge
    noise: np.ndarray
    noise_dof: np.ndarray
    # These three have a column for the control ratings, and one for the treated.
    cell_dof: np.ndarray  # the rating count less 1
    squared_weights: np.ndarray
    squared_errors: np.ndarray  # with an expectation of `cell_dof` × the error variance
    owner_weight: np.ndarray | None = None  # see clusters.compute_owner_variance
    owner_anova: np.ndarray | None = None

    def compute_model_variance(self, noise_ratio: float) -> np.ndarray:
        """Return the variance if treated ratings have `noise_ratio` times the error variance of control ratings."""
        relative = np.array([1, noise_ratio])
        dof = self.cell_dof + 1e-9
        return self.noise * dof.sum(1) / (dof @ relative) * (self.squared_weights @ relative)


@dataclass(frozen=True)
class VarianceComponents:
    noise_ratio: float = 1.0  # error variance of treated ratings over that of control ratings
    prior_dof: float = 0.0  # the precision with which that model predicts an evaluator's variance
    owner_variance: float = 0.0


def fit_variance_components(terms: VarianceTerms) -> VarianceComponents:
    owner_variance = 0.0 if terms.owner_anova is None else estimate_owner_component(terms.owner_anova)
    terms = terms.take(
        np.flatnonzero((terms.cell_dof.min(1) > 0) & (terms.squared_errors.sum(1) > 0) & (terms.robust > 0))
    )
    if not len(terms.robust):
        return VarianceComponents(owner_variance=owner_variance)
    noise_ratio = _estimate_noise_ratio(terms)
    # Under the model, robust / model variance has variance 2 / robust_dof − 2 / noise_dof. The excess is 2 / prior_dof.
    deviation = terms.robust / terms.compute_model_variance(noise_ratio) - 1
    excess = np.average(
        deviation**2 / 2 - np.maximum(1 / terms.robust_dof - 1 / terms.noise_dof, 0), weights=terms.robust_dof
    )
    other_dof = terms.robust_dof.sum() - terms.robust_dof.max()  # `noise_ratio` is itself an estimate
    return VarianceComponents(
        noise_ratio, float(other_dof / (1 + max(excess, 0) * other_dof)), owner_variance
    )


def _estimate_noise_ratio(terms: VarianceTerms) -> float:
    """Return the maximum-likelihood common ratio, with a free scale for each evaluator, by fixed-point iteration."""
    squares, ratio = terms.squared_errors + 1e-9 * terms.squared_errors.sum(1, keepdims=True), 1.0
    for _ in range(_MAX_ITERATIONS):
        control, treated = (squares * terms.cell_dof[:, ::-1] / (squares @ [[1], [1 / ratio]])).sum(0)
        previous, ratio = ratio, float(treated / control)
        if abs(ratio - previous) <= _TOLERANCE * ratio:
            break
    return ratio


def apply_variance_components(
    components: VarianceComponents, has_known_zero: bool, gaps: "Gaps", terms: VarianceTerms
) -> "Gaps":
    """Return `gaps` with at least the model's variance, and with moderated Bell–McCaffrey degrees of freedom.

    With `has_known_zero` the variance is design-based, and only the owner component applies.
    """
    variance = np.zeros(len(gaps.raw))
    if terms.owner_weight is not None:
        variance = terms.compute_model_variance(1.0) + components.owner_variance * terms.owner_weight
    if not has_known_zero:
        variance = np.maximum(variance, terms.compute_model_variance(components.noise_ratio))
        gaps = replace(gaps, dof=np.minimum(terms.robust_dof + components.prior_dof, terms.noise_dof))
    return replace(gaps, variance=np.maximum(gaps.variance, variance + terms.regularization))
