import numpy as np
import pytest

from hcf_spark.methods.calibrated.rank import MIN_RANK, choose_rank


def simulate_residuals(dimensions, seed=0, evaluators=600, items=500, density=0.25):
    rng = np.random.default_rng(seed)
    evaluator, item = np.nonzero(rng.random((evaluators, items)) < density)
    evaluator_factors = rng.normal(size=(evaluators, dimensions))
    item_factors = rng.normal(size=(items, dimensions))
    match = (evaluator_factors[evaluator] * item_factors[item]).sum(1) / np.sqrt(max(dimensions, 1))
    return evaluator, item, match + rng.normal(size=len(item))


@pytest.mark.parametrize("dimensions", [0, 3, 10, 24])
def test_rank_errs_high_but_not_far(dimensions):
    assert dimensions < choose_rank(*simulate_residuals(dimensions)) <= 1.5 * dimensions + 8


def test_rank_ignores_units_row_order_and_gaps_in_the_codes():
    evaluator, item, residual = simulate_residuals(6)
    order = np.random.default_rng(1).permutation(len(item))
    assert choose_rank(1000 * evaluator[order], item[order] - 7, 50 * residual[order]) == choose_rank(
        *simulate_residuals(6)
    )


def test_cohorts_do_not_add_up_their_dimensions():
    blocks = [simulate_residuals(3, seed, evaluators=60, items=50, density=0.8) for seed in range(20)]
    shifted = [
        (evaluator_index + 60 * k, item + 50 * k, residual)
        for k, (evaluator_index, item, residual) in enumerate(blocks)
    ]
    assert choose_rank(*map(np.concatenate, zip(*shifted, strict=True))) <= 16


@pytest.mark.parametrize("residual", [[], [0.0, 0.0], [1.0], [1.0, -1.0, 0.5]])
def test_tiny_tables_get_a_small_rank(residual):
    codes = np.arange(len(residual))
    assert choose_rank(codes % 2, codes, np.array(residual)) == MIN_RANK
