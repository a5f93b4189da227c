"""The equivalence test that clears an evaluator, and the ratings that an inconclusive one still needs."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from hcf_spark.methods.estimates import Thetas
from hcf_spark.results.multiple_testing import MultipleTestingModel
from hcf_spark.stats.inference import POWER, HypothesisTest
from hcf_spark.summary import Spread

CONCLUSIONS = ("flagged", "cleared", "inconclusive")
_MARGIN_NOISE_SHARE = 0.5  # of a rating's residual standard deviation
_MARGIN_RATE_SHARE = 0.2  # of a rate, as in the four-fifths rule
_MAX_GROWTH = 1000  # a rating count that must grow by more is reported as null
_BISECTION_STEPS = 11  # resolves that growth to 0.4%


def choose_margin(samples: list[Thetas], rating: Spread) -> float:
    """Return the default `margin`: half of the median evaluator's residual standard deviation, to two digits.

    For ratings that cannot be negative it is at most a fifth of their mean, or a rare outcome could be denied to all
    treated items within the margin. Between 0 and 1, the rarer of the two outcomes counts.
    """
    noise_sd = np.concatenate(
        [[], *(each.unit * np.sqrt(each.noise) for each in samples if each.noise is not None)]
    )
    margin = _MARGIN_NOISE_SHARE * (np.median(noise_sd) if len(noise_sd) else rating.sd)
    if rating.min >= 0:
        rate = min(rating.mean, 1 - rating.mean) if rating.max <= 1 else rating.mean
        margin = min(margin, _MARGIN_RATE_SHARE * rate)
    return float(f"{margin:.2g}")


@dataclass(frozen=True)
class EquivalenceTest:
    """Two one-sided tests of |theta| < `margin`."""

    margin: float
    expected_cutoff: float  # of its p-values, once the inconclusive have their `ratings_needed`

    def compute_p_value(self, thetas: Thetas) -> np.ndarray:
        """Return the larger one-sided p-value, or NaN where zero is undecided."""
        t = (np.abs(thetas.theta) - self.margin) / np.maximum(thetas.se, 1e-150)
        return np.where(thetas.decided, special.stdtr(thetas.dof, t), np.nan)

    def estimate_growth(
        self,
        test: HypothesisTest,
        thetas: Thetas,
        critical_t: np.ndarray,
        posterior_mean: np.ndarray,
        posterior_variance: np.ndarray,
    ) -> np.ndarray:
        """Return the factor on the rating count at which a row is flagged or cleared with probability `POWER`.

        The probability is under the predictive distribution of the estimate from the present and further ratings,
        given the posterior of the bias in rating units. Only the sampling variance falls with the count, so the factor
        is NaN where the peers' part of the variance is too large.
        """
        variance = thetas.se**2
        sampling_variance = variance if thetas.sampling_variance is None else thetas.sampling_variance
        sampling_share = sampling_variance / np.maximum(variance, 1e-300)
        error_mean = sampling_share * (thetas.theta - posterior_mean)  # of the present sampling error
        error_variance = sampling_variance * (1 - sampling_share) + sampling_share**2 * posterior_variance
        clearing_t = -special.stdtrit(thetas.dof, self.expected_cutoff)

        def compute_decision_probability(growth: np.ndarray) -> np.ndarray:
            new_share = 1 - 1 / growth
            mean = thetas.theta - new_share * error_mean
            sd = np.sqrt(new_share**2 * error_variance + new_share * sampling_variance / growth + 1e-300)
            se = np.sqrt(variance - new_share * sampling_variance)
            clearing_limit = np.maximum(self.margin - clearing_t * se, 0)
            probability = special.ndtr((clearing_limit - mean) / sd) - special.ndtr(
                (-clearing_limit - mean) / sd
            )
            for sign, t in zip(test.signs, critical_t, strict=True):
                flagging_limit = np.maximum(test.min_effect + t * se, clearing_limit)
                probability += special.ndtr((sign * mean - flagging_limit) / sd)
            return probability

        growth, step = np.full(len(variance), float(_MAX_GROWTH)), float(_MAX_GROWTH)
        for _ in range(_BISECTION_STEPS):
            step **= 0.5
            growth = np.where(compute_decision_probability(growth / step) >= POWER, growth / step, growth)
        return np.where(thetas.decided & (growth < _MAX_GROWTH), growth, np.nan)


def plan_equivalence_test(
    margin: float, models: list[MultipleTestingModel], samples: list[Thetas]
) -> EquivalenceTest:
    """Anticipate the Benjamini–Hochberg threshold, which is `fdr` times the share of the tests that are cleared.

    The cleared will be about those whose posterior mean is nearer to zero than to `margin`.
    """
    bias = np.concatenate(
        [
            model.compute_posterior(sample).mean * sample.unit
            for model, sample in zip(models, samples, strict=True)
        ]
    )
    cleared_count = max(np.sum(np.abs(bias) < margin / 2), 1)
    return EquivalenceTest(margin, models[0].test.fdr * float(cleared_count) / max(len(bias), 1))
