"""Step 4: the variance of a weighted sum of ratings whose errors are clustered by stratum or by item owner."""

import numpy as np

from hcf_spark.stats.ragged import Groups, nest_groups

MIN_ONE_MINUS_LEVERAGE = 0.05
_MIN_CLUSTER_DOF = 4  # that of five equal strata; with fewer, the strata are treated as fixed


def compute_robust_dof(evaluators: Groups, leverage: np.ndarray) -> np.ndarray:
    """Return the Bell–McCaffrey degrees of freedom of each evaluator's HC2 or CR2 variance.

    `leverage` is each cluster's share h of the evaluator's squared weights. With a = h² / (1 − h), the result is
    1 / (Σh² + (Σa)² − Σa²), which is G − 1 for G equal clusters.
    """
    squares = leverage**2
    adjusted = squares / np.maximum(1 - leverage, MIN_ONE_MINUS_LEVERAGE)
    denominator = evaluators.sum(squares - adjusted**2) + evaluators.sum(adjusted) ** 2
    return 1 / np.clip(denominator, 1e-12, 1)


def compute_stratum_variance(
    evaluators: Groups, strata: Groups, score: np.ndarray, leverage: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each evaluator's CR2 variance, its degrees of freedom, and whether they have enough strata for it.

    `score` is each rating's weight × error, and `leverage` its share of the evaluator's squared weights.
    """
    stratum_evaluator = np.empty(strata.size, np.intp)
    stratum_evaluator[strata.codes] = evaluators.codes
    by_evaluator, leverage = Groups(stratum_evaluator, evaluators.size), strata.sum(leverage)
    variance = by_evaluator.sum(strata.sum(score) ** 2 / np.maximum(1 - leverage, MIN_ONE_MINUS_LEVERAGE))
    dof = compute_robust_dof(by_evaluator, leverage)
    return variance, dof, dof.round(6) >= _MIN_CLUSTER_DOF


def compute_skewness_slope(
    evaluators: Groups, strata: Groups, weight: np.ndarray, error: np.ndarray
) -> np.ndarray:
    """Return the slope of a robust variance on its own estimate: Σw³κ₃ / Σw²κ₂, with each stratum's k-statistics.

    It is 0 for a balanced design or symmetric errors. For a rare outcome it is not: few treated events lower both the
    estimate and its robust variance.
    """
    size, squares = strata.counts, error**2
    second = strata.sum(squares) / np.maximum(size - 1, 1)
    third = strata.sum(squares * error) * size / np.maximum((size - 1) * (size - 2), 1)
    variance = evaluators.sum(weight**2 * second[strata.codes])
    return evaluators.sum(weight**2 * weight * third[strata.codes]) / np.where(variance > 0, variance, np.inf)


def compute_owner_variance(
    evaluators: Groups, owner: np.ndarray, weight: np.ndarray, error: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each evaluator's cluster-robust variance, and the variance added per unit of owner variance.

    The robust estimator fails when one owner has all of an evaluator's treated items; a random effect does not.
    """
    clusters, by_evaluator = nest_groups(evaluators, owner)
    total = clusters.sum(weight)
    robust = by_evaluator.sum(clusters.sum(weight * error) ** 2 / np.maximum(1 - np.abs(total), 0.2))
    return robust, by_evaluator.sum(total**2) - evaluators.sum(weight**2)


def compute_owner_anova(cells: Groups, owner: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Return each evaluator's additive terms of `estimate_owner_component`. `cells` are evaluator × trait value."""
    clusters, by_cell = nest_groups(cells, owner)
    error = cells.demean(error)
    within = cells.sum(clusters.demean(error) ** 2)
    terms = [
        within,
        cells.sum(error**2) - within,
        cells.counts - by_cell.counts,
        by_cell.counts - (cells.counts > 0),
        cells.counts - by_cell.sum(clusters.counts**2) / np.maximum(cells.counts, 1),
    ]
    return np.column_stack(terms).reshape(-1, 2, len(terms)).sum(1)


def estimate_owner_component(anova: np.ndarray) -> float:
    """Return the ANOVA estimate of the owner variance component within cells."""
    within, between, within_dof, between_dof, effective_count = anova.sum(0).tolist()
    if within_dof == 0:
        return 0.0
    if between_dof == 0:  # one owner per cell: not identified, so use the residual variance
        return within / within_dof
    return max((between - between_dof * within / within_dof) / effective_count, 0.0)
