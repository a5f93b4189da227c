"""Tables in which the trait is pair-level in some markets and item-level in others."""

import numpy as np
import pandas as pd
import pytest
from pipeline.shared import get_effects, run_audit

SHARED_GAP = 0.8


def simulate_market(index, evaluator_count, pair_level):
    """Return ratings with a gap of `SHARED_GAP`: a shared bias if `pair_level`, and otherwise item quality."""
    rng = np.random.default_rng(index)
    evaluator, item = np.nonzero(rng.random((evaluator_count, 150)) < 0.5)
    treated = rng.random(len(item)) < 0.4 if pair_level else item % 3 == 0
    rating = rng.normal(rng.normal(0, 0.5, 150)[item] + SHARED_GAP * treated, 0.5)
    return pd.DataFrame(
        {
            "evaluator": evaluator + 1000 * index,
            "item": item + 1000 * index,
            "rating": rating,
            "treated": treated,
        }
    )


@pytest.mark.parametrize(("pair_count", "item_count"), [(140, 70), (70, 140), (100, 20), (20, 100)])
def test_the_trait_level_is_decided_per_market(pair_count, item_count):
    table = pd.concat([simulate_market(0, pair_count, True), simulate_market(1, item_count, False)])
    audit = run_audit(
        table.assign(team=table.evaluator // 1000 * 2 + table.evaluator % 2), group_by="team", parallelism=2
    )
    effects = get_effects(audit)
    mean_theta = effects.theta.groupby(effects.evaluator.astype(int) // 1000).mean()
    assert mean_theta.tolist() == pytest.approx([SHARED_GAP, 0], abs=0.1)
    group_theta = audit.to_pandas("group_effects").sort_values("group").theta
    assert group_theta.tolist() == pytest.approx([SHARED_GAP, SHARED_GAP, 0, 0], abs=0.2)
    expected = ("pair", "same_items") if pair_count > item_count else ("item", "majority")
    assert (audit.summary.trait_level, audit.summary.zero) == expected


def test_an_explicit_trait_level_holds_in_every_market():
    table = pd.concat([simulate_market(0, 70, True), simulate_market(1, 70, False)])
    assert [market.zero for market in run_audit(table, trait_level="item").summary.markets] == [
        "majority"
    ] * 2


def test_a_markets_shared_gap_allows_for_the_sampling_of_its_items():
    table = pd.concat([simulate_market(index, 70, False) for index in range(2)])
    item_se = 0.5 * np.sqrt(1 / 50 + 1 / 100)
    margins = [
        market.shared_gap.high - market.shared_gap.estimate for market in run_audit(table).summary.markets
    ]
    assert margins == pytest.approx([1.96 * item_se] * 2, rel=0.2)
