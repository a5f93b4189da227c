"""The in-memory ALS against exact alternating ridge regressions."""

import numpy as np
import pytest

from hcf_spark.stats import als
from hcf_spark.stats.als import AlsParameters, fit_als


def simulate_ratings(seed, density, mean):
    rng = np.random.default_rng(seed)
    is_rated = rng.random((120, 150)) < density * rng.lognormal(size=(120, 1))
    is_rated[np.arange(150) % 120, np.arange(150)] = True
    user, item = np.nonzero(is_rated)
    signal = np.vecdot(rng.normal(size=(120, 3))[user], rng.normal(size=(150, 3))[item])
    return user, item, mean + signal + rng.normal(size=len(user))


def solve_exactly(own, other, rating, other_factors, penalty):
    def solve_one(rows):
        design = other_factors[other[rows]].astype(float)
        return np.linalg.solve(
            design.T @ design + penalty * rows.sum() * np.eye(design.shape[1]), design.T @ rating[rows]
        )

    return np.array([solve_one(own == index) for index in range(own.max() + 1)])


@pytest.mark.parametrize(("density", "mean", "rank", "penalty"), [(0.3, 0, 8, 0.2), (0.05, 3, 24, 0.02)])
def test_conjugate_gradients_reach_the_loss_of_exact_solves(density, mean, rank, penalty):
    user, item, rating = simulate_ratings(0, density, mean)

    def compute_loss(users, items):
        error = rating - np.vecdot(users[user], items[item])
        return error @ error + penalty * np.sum(users[user] ** 2 + items[item] ** 2)

    users = fit_als(user, item, rating, AlsParameters(rank, penalty, 0, 0))[0].factors
    for _ in range(15):
        items = solve_exactly(item, user, rating, users, penalty)
        users = solve_exactly(user, item, rating, items, penalty)
    fit = fit_als(user, item, rating, AlsParameters(rank, penalty, 15, 0))
    assert compute_loss(fit[0].factors, fit[1].factors) == pytest.approx(compute_loss(users, items), rel=0.01)


def test_threads_and_gaps_in_the_ids_change_no_factor(monkeypatch):
    monkeypatch.setattr(als, "_BATCH_CELLS", 5000)
    user, item, rating = simulate_ratings(1, 0.3, 0)
    expected = fit_als(user, item, rating, AlsParameters(4, 0.1, 5, 0))
    threaded = fit_als(user, item, rating, AlsParameters(4, 0.1, 5, 0), thread_count=4)
    spaced = fit_als(3 * user + 1, item, rating, AlsParameters(4, 0.1, 5, 0))
    np.testing.assert_array_equal(threaded[0].factors, expected[0].factors)
    np.testing.assert_array_equal(spaced[0].ids, 3 * expected[0].ids + 1)
    np.testing.assert_allclose(spaced[0].factors, expected[0].factors, atol=1e-4)


def test_ratings_of_zero_give_factors_of_zero():
    user, item, rating = simulate_ratings(2, 0.3, 0)
    for _, factors in fit_als(user, item, 0 * rating, AlsParameters(4, 0.1, 40, 0)):
        np.testing.assert_allclose(factors, 0, atol=1e-6)
