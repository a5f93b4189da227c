"""Step 6: p-values, confidence intervals and sensitivity measures from an estimate and its standard error."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from hcf_spark.summary import Interval

POWER = 0.8
_SIGNS = {"two-sided": (-1, 1), "less": (-1,), "greater": (1,)}


@dataclass(frozen=True)
class HypothesisTest:
    """Student's test of a bias beyond `min_effect` in the direction `alternative`, flagged at a q-value of `fdr`."""

    fdr: float
    min_effect: float = 0.0
    alternative: str = "two-sided"

    @property
    def signs(self) -> tuple[int, ...]:
        """The signs of bias that can be flagged."""
        return _SIGNS[self.alternative]

    def compute_p_value(self, theta: np.ndarray, se: np.ndarray, dof: np.ndarray) -> np.ndarray:
        """Return the p-value at the boundary of the null hypothesis, a bias of `min_effect`."""
        se = np.maximum(se, 1e-150)
        if len(self.signs) == 1:
            return special.stdtr(dof, (self.min_effect - self.signs[0] * theta) / se)
        return special.stdtr(dof, (self.min_effect - np.abs(theta)) / se) + special.stdtr(
            dof, (-self.min_effect - np.abs(theta)) / se
        )

    def build_columns(self, theta: np.ndarray, se: np.ndarray, dof: np.ndarray) -> dict[str, np.ndarray]:
        margin = special.stdtrit(dof, 0.975) * se
        return {
            "theta": theta,
            "se": se,
            "ci_low": theta - margin,
            "ci_high": theta + margin,
            "p_value": self.compute_p_value(theta, se, dof),
        }

    def compute_critical_t(self, dof: np.ndarray, cutoff: float | np.ndarray) -> np.ndarray:
        """Return the standard errors by which an estimate must exceed `min_effect` for a p-value of `cutoff`."""
        tail_count = (
            1 if self.min_effect else len(self.signs)
        )  # with `min_effect`, the far tail is negligible
        return -special.stdtrit(dof, cutoff / tail_count)

    def compute_detectable_effect(
        self, se: np.ndarray, dof: np.ndarray, critical_t: np.ndarray
    ) -> np.ndarray:
        """Return the smallest bias whose estimate exceeds `critical_t` with probability `POWER`."""
        return self.min_effect + (critical_t + special.stdtrit(dof, POWER)) * se


def compute_scale_moments(trait_residual: np.ndarray, error: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the moments of the estimated confounding scale S that `compute_robustness_value_alpha` needs.

    The arguments have one row per estimate, with zeros where `mask` is False. The result's columns are
    Cov(S, score) / Var(score) and Var(S) / Var(score), for the scaled score of theta.
    """
    trait_residual, error = (
        values / np.sqrt(np.vecdot(values, values) / mask.sum(1) + 1e-300)[:, None]
        for values in (trait_residual, error)
    )
    # DoubleML divides theta's score by its derivative, which is negative. The same sign gives the same result.
    theta_influence, scale_influence = -trait_residual * error, (error**2 - trait_residual**2) / 2
    moments = [np.vecdot(scale_influence, other) for other in (theta_influence, scale_influence)]
    return np.column_stack(moments) / (np.vecdot(theta_influence, theta_influence)[:, None] + 1e-12)


def compute_robustness_value(theta: np.ndarray, confounding_scale: np.ndarray) -> np.ndarray:
    """Return the partial R² r at which the omitted-variable bound, scale × r / √(1 − r), equals |theta|."""
    ratio = (theta / confounding_scale) ** 2
    return (np.sqrt(ratio**2 + 4 * ratio) - ratio) / 2


def compute_robustness_value_alpha(
    theta: np.ndarray, se: np.ndarray, confounding_scale: np.ndarray, scale_moments: np.ndarray | None
) -> np.ndarray:
    """Return the partial R² at which the one-sided 95% limit of the omitted-variable bound is zero, as DoubleML does.

    With c = r / √(1 − r), the bound is |theta| − c × scale, and its variance is quadratic in c. Without
    `scale_moments`, the scale counts as known.
    """
    covariance, variance = (0, 0) if scale_moments is None else scale_moments.T
    critical = (special.ndtri(0.95) * se) ** 2
    quadratic = confounding_scale**2 - critical * variance
    linear = np.abs(theta) * confounding_scale - critical * np.sign(theta) * covariance
    constant = np.maximum(theta**2 - critical, 0)
    denominator = linear + np.sqrt(np.maximum(linear**2 - quadratic * constant, 0))
    return compute_robustness_value(constant, np.where(constant > 0, denominator, 1))


def compute_interval(estimate: float, se: float, dof: float = np.inf) -> Interval:
    margin = float(special.stdtrit(dof, 0.975)) * se
    return Interval(estimate, estimate - margin, estimate + margin)


def compute_wilson_interval(share: float, trial_count: int) -> Interval:
    z2 = float(special.ndtri(0.975)) ** 2
    midpoint = (trial_count * share + z2 / 2) / (trial_count + z2)
    margin = (z2 * (trial_count * share * (1 - share) + z2 / 4)) ** 0.5 / (trial_count + z2)
    return Interval(share, max(midpoint - margin, 0.0), min(midpoint + margin, 1.0))
