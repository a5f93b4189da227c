import numpy as np
import pytest

from hcf_spark.methods.calibrated.clusters import (
    compute_owner_anova,
    compute_owner_variance,
    compute_robust_dof,
    estimate_owner_component,
)
from hcf_spark.stats.ragged import Groups


@pytest.mark.parametrize("treated_owners", [1, 4])
def test_variance_matches_gaps_under_an_owner_random_effect(treated_owners):
    rng, evaluators, cell_size = np.random.default_rng(0), 3000, 20
    evaluator_index = np.arange(evaluators).repeat(2 * cell_size)
    treated = np.tile(np.repeat([0, 1], cell_size), evaluators)
    row = np.arange(len(evaluator_index))
    owner = np.where(treated, 5 + row % treated_owners, row % 5)
    y = rng.normal(size=len(evaluator_index)) + rng.normal(size=(evaluators, 9))[evaluator_index, owner]
    cells, weight = Groups(2 * evaluator_index + treated, 2 * evaluators), (2 * treated - 1) / cell_size
    error, by_evaluator = cells.demean(y), Groups(evaluator_index, evaluators)
    robust, owner_weight = compute_owner_variance(by_evaluator, owner, weight, error)
    independent = by_evaluator.sum(error**2) / (2 * cell_size - 2) * by_evaluator.sum(weight**2)
    component = estimate_owner_component(compute_owner_anova(cells, owner, error))
    actual = np.maximum(robust, independent + component * owner_weight)
    truth = 2 / cell_size + 1 / 5 + 1 / treated_owners
    assert by_evaluator.sum(weight * y).var() == pytest.approx(truth, rel=0.1)
    assert 0.9 * truth < actual.mean() < 1.3 * truth


def test_robust_dof_is_close_to_the_exact_bell_mccaffrey_value():
    design = np.column_stack([np.ones(100), np.arange(100) < 8])
    weight = np.linalg.pinv(design)[1]
    residual_maker = np.eye(100) - design @ np.linalg.pinv(design)
    scaled = residual_maker * weight / np.sqrt(residual_maker.diagonal())
    eigenvalues = np.linalg.eigvalsh(scaled.T @ scaled)
    actual = compute_robust_dof(Groups(np.zeros(100), 1), weight**2 / (weight @ weight))
    assert actual == pytest.approx(eigenvalues.sum() ** 2 / (eigenvalues @ eigenvalues), rel=0.03)
