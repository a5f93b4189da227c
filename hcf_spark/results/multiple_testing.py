"""The multiple-testing model of one trait, fitted on a sample of its estimates."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from hcf_spark.methods.estimates import Thetas
from hcf_spark.stats.inference import HypothesisTest
from hcf_spark.stats.mixture import Mixture
from hcf_spark.stats.ordering import MIN_EVALUATOR_COUNT, Ordering, compute_normal_score, fit_ordering
from hcf_spark.stats.shrinkage import Posterior, compute_posterior, fit_bias_prior

_MAX_SIGN_ERROR = 0.5
_UNIFORM_WEIGHT_SHARE = 0.2  # share of the false discovery rate that is split equally among traits


@dataclass(frozen=True)
class MultipleTestingModel:
    test: HypothesisTest
    prior: Mixture | None  # distribution of bias, on the model scale
    orderings: tuple[Ordering, ...] = ()  # for each half; none for plain Benjamini–Hochberg
    weights: tuple[float, ...] = (1.0, 1.0)  # of each half, among the tests of all traits
    null_share: float = 1.0  # see `estimate_null_share`

    def compute_posterior(self, thetas: Thetas) -> Posterior:
        if self.prior is None:
            return Posterior(*np.full((3, len(thetas.theta)), np.nan))
        return compute_posterior(self.prior, thetas.theta / thetas.unit, thetas.se / thetas.unit)

    def compute_ordered_p(self, thetas: Thetas) -> np.ndarray:
        """Return the p-values under the likelihood-ratio ordering, or Student's without one."""
        p = self.test.compute_p_value(thetas.theta, thetas.se, thetas.dof)
        for half, ordering in enumerate(self.orderings):
            rows = (thetas.half == half) & np.isin(np.sign(thetas.theta), self.test.signs)
            z = compute_normal_score(thetas.theta[rows], thetas.se[rows], thetas.dof[rows])
            p[rows] = ordering.compute_p_value(z, (thetas.se / thetas.unit)[rows])
        return p

    def compute_weighted_p(self, thetas: Thetas) -> np.ndarray:
        """Return the values that Benjamini–Hochberg is applied to. A p-value above `fdr` is never lowered."""
        p = self.compute_ordered_p(thetas)
        weighted = p * self.null_share / np.take(self.weights, thetas.half)
        return np.clip(weighted, np.where(p > self.test.fdr, p, 0), 1)

    def compute_critical_t(self, thetas: Thetas, cutoff: float) -> np.ndarray:
        """Return the standard errors beyond `min_effect` at which `compute_weighted_p` reaches `cutoff`.

        The result has a row for each of `test.signs`.
        """
        cutoffs = np.minimum(cutoff * np.array(self.weights) / self.null_share, self.test.fdr)
        if not self.orderings:
            return np.tile(
                self.test.compute_critical_t(thetas.dof, cutoffs[thetas.half]), (len(self.test.signs), 1)
            )
        z_by_half = [
            [ordering.find_critical_z(thetas.se / thetas.unit, half_cutoff, sign) for sign in self.test.signs]
            for ordering, half_cutoff in zip(self.orderings, cutoffs, strict=True)
        ]
        return -special.stdtrit(thetas.dof, special.ndtr(-np.where(thetas.half, *z_by_half[::-1])))


def fit_testing_model(test: HypothesisTest, sample: Thetas, is_calibrated: bool) -> MultipleTestingModel:
    se = sample.se / sample.unit
    prior = fit_bias_prior(sample.theta / sample.unit, se) if len(se) else None
    halves = [sample.half == half for half in (0, 1)]
    if test.min_effect or not is_calibrated or min(map(np.sum, halves)) < MIN_EVALUATOR_COUNT / 2:
        return MultipleTestingModel(test, prior)
    z = compute_normal_score(sample.theta, sample.se, sample.dof)
    return MultipleTestingModel(
        test, prior, tuple(fit_ordering(z[~mask], se[~mask], se[mask], test.signs) for mask in halves)
    )


def estimate_null_share(model: MultipleTestingModel, sample: Thetas) -> float:
    """Return Storey's share of nulls in its finite-sample form, (1 + #{p > λ}) / (m (1 − λ)), with λ = `fdr`.

    It controls the false discovery rate if it is not capped at 1, and no p-value above λ is rejected. The usual λ of
    1/2 would be sensitive to an error in zero, which all tests share.
    """
    p, fdr = model.compute_ordered_p(sample), model.test.fdr
    return float(1 + np.sum(p > fdr)) / (max(len(p), 1) * (1 - fdr))


def assign_trait_weights(
    models: list[MultipleTestingModel], samples: list[Thetas]
) -> list[MultipleTestingModel]:
    """Weight each trait's p-values by its share of signals, cross-fitted on the other half."""
    if not all(model.orderings for model in models):
        return models
    test_counts, signal_share = np.empty((2, len(models), 2))
    for trait, sample in enumerate(samples):
        p = models[trait].test.compute_p_value(sample.theta, sample.se, sample.dof)
        for half in (0, 1):
            others = p[sample.half != half]
            test_counts[trait, half] = len(p) - len(others)
            signal_share[trait, half] = (max(np.sum(others < 0.01) - 0.01 * len(others), 0) + 1) / len(others)
    weights = _UNIFORM_WEIGHT_SHARE + (1 - _UNIFORM_WEIGHT_SHARE) * signal_share / np.average(
        signal_share, 0, test_counts
    )
    return [
        replace(model, weights=tuple(trait_weights))
        for model, trait_weights in zip(models, weights, strict=True)
    ]


def estimate_p_cutoff(models: list[MultipleTestingModel], samples: list[Thetas]) -> float:
    """Return the Benjamini–Hochberg threshold on `compute_weighted_p`, for at least one rejection."""
    fdr = models[0].test.fdr
    p = np.concatenate(
        [model.compute_weighted_p(sample) for model, sample in zip(models, samples, strict=True)]
    )
    ranks = np.arange(1, len(p) + 1)
    return fdr * ranks[np.sort(p) * (len(p) / ranks) <= fdr].max(initial=1) / max(len(p), 1)


def apply_sign_error_floor(q: np.ndarray, wrong_sign: np.ndarray) -> np.ndarray:
    """Raise q to the local false sign rate where that exceeds 1/2, which an average rate would tolerate."""
    return np.where(wrong_sign > _MAX_SIGN_ERROR, np.maximum(q, wrong_sign), q)
