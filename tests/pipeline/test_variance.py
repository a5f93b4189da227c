"""Standard errors under unequal noise, repeated pairs and several partitions."""

import numpy as np
import pandas as pd
import pytest
from pipeline.shared import get_effects, run_audit


def simulate_ratings(evaluator_count, treated_share, treated_noise=1.0):
    """Return unbiased ratings with a pair-level trait."""
    rng = np.random.default_rng(0)
    evaluator, item = np.nonzero(rng.random((evaluator_count, 200)) < 0.4)
    treated = rng.random(len(item)) < treated_share
    rating = rng.normal(rng.normal(size=200)[item], np.where(treated, treated_noise, 1))
    return pd.DataFrame({"evaluator": evaluator, "item": item, "rating": rating, "treated": treated})


def test_few_noisy_treated_ratings_keep_the_level_of_the_test():
    effects = get_effects(run_audit(simulate_ratings(700, 0.09, treated_noise=3), rank=1, iterations=2))
    assert not effects.flagged.any()
    assert (effects.p_value < 0.01).sum() <= 10  # of about 600 tests


@pytest.mark.parametrize("as_category", [False, True])
def test_controls_are_averaged_over_repeated_pairs(as_category):
    table = simulate_ratings(40, 0.4)
    table = pd.concat([table, *[table[table.treated & (table.evaluator < 20)]] * 4], ignore_index=True)
    is_late = np.random.default_rng(1).random(len(table)) < 0.5
    table = table.assign(
        rating=table.rating - 3 * is_late,
        delay=np.where(is_late, "late", "prompt") if as_category else is_late,
    )
    effects = get_effects(run_audit(table, controls="delay", rank=1, iterations=2))
    assert abs(effects.theta[effects.evaluator.astype(int) < 20].mean()) < 0.2


def test_the_owner_variance_is_pooled_over_all_partitions():
    table = simulate_ratings(24, 0.3)
    table["row"] = table.index
    table["owner"] = table["item"] % 12 * 2 + table.treated
    table["rating"] += np.random.default_rng(1).normal(size=(24, 24))[table.evaluator, table.owner]
    one, eight = (
        get_effects(run_audit(table, randomized=True, item="row", cluster="owner", parallelism=count))
        for count in (1, 8)
    )
    assert eight.se.tolist() == pytest.approx(one.se.tolist(), rel=1e-6)
