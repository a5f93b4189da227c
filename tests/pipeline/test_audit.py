"""The whole audit against known truth, and its invariances."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pipeline.shared import (
    assert_fdr_controlled,
    assert_same_estimates,
    get_effects,
    get_ratings,
    get_world,
    run_audit,
)
from scipy import special, stats

from hcf_spark.schema import EFFECTS
from hcf_spark.simulate.score import score


def test_flags_are_valid_where_the_naive_ones_are_not(baseline):
    effects = get_effects(baseline)
    scores, naive = score(effects, get_world().truth), score(effects, get_world().truth, naive=True)
    assert scores.coverage >= 0.92
    assert scores.power >= 0.6
    assert_fdr_controlled(scores)
    assert naive.fdp >= 0.4


def simulate_confounded_selection(seed):
    """Return ratings and truth in which item factors follow the trait, and evaluators select treated items."""
    rng = np.random.default_rng(seed)
    treated = np.arange(400) % 2
    item_factors, evaluator_factors = rng.normal(size=(400, 2)) + treated[:, None], rng.normal(size=(300, 2))
    selection_log_odds = rng.normal(size=(300, 2)) @ item_factors.T * treated - 1
    evaluator, item = np.nonzero(rng.random((300, 400)) < special.expit(selection_log_odds))
    theta = -0.5 * (np.arange(300) % 10 == 0)
    utility = np.vecdot(evaluator_factors[evaluator], item_factors[item])
    rating = rng.normal(utility + theta[evaluator] * treated[item], 0.4)
    table = pd.DataFrame({"evaluator": evaluator, "item": item, "rating": rating, "treated": treated[item]})
    return table, pd.DataFrame({"evaluator": range(300), "theta": theta})


@pytest.mark.parametrize("item_factors", ["als", "project"])
def test_fdr_is_controlled_when_taste_and_selection_confound_the_trait(item_factors):
    scores = [
        score(get_effects(run_audit(table, item_factors=item_factors, parallelism=3)), truth)
        for table, truth in map(simulate_confounded_selection, range(4))
    ]
    assert_fdr_controlled(*scores)
    assert np.mean([each.power for each in scores]) >= 0.8
    assert np.mean([each.coverage for each in scores]) >= 0.92


def test_every_evaluator_has_a_row_and_the_summary_agrees(baseline):
    effects, summary, table = get_effects(baseline), baseline.summary, get_ratings()
    assert list(effects.columns) == ["run_id", *(field.name for field in EFFECTS)]
    assert effects.n.to_dict() == table.groupby(table.evaluator.astype(str)).size().to_dict()
    assert summary.statuses == effects.status.value_counts().to_dict()
    assert (summary.flagged, summary.rows_used) == (effects.flagged.sum(), len(table))
    assert (summary.trait_level, summary.zero) == ("item", "majority")
    described = summary.theta.mean, summary.theta.sd, summary.theta.median
    assert described == pytest.approx((effects.theta.mean(), effects.theta.std(), effects.theta.median()))
    for name, values in {"rating": table.rating, "ratings per item": table.groupby("item").size()}.items():
        expected = values.agg(["count", "mean", "std", "min", "median", "max"])
        assert list(vars(summary.variables[name]).values()) == pytest.approx(list(expected))


def test_naive_estimates_and_q_values_equal_scipys(baseline):
    tested = get_effects(baseline).query("status == 'tested'")
    np.testing.assert_allclose(tested.naive_q_value, stats.false_discovery_control(tested.naive_p_value))
    row = tested.iloc[0]
    evaluator_rows = get_ratings().query(f"evaluator == {row.evaluator}")
    welch = stats.ttest_ind(
        evaluator_rows.rating[evaluator_rows.treated == 1],
        evaluator_rows.rating[evaluator_rows.treated == 0],
        equal_var=False,
    )
    assert row.naive_theta / row.naive_se == pytest.approx(welch.statistic)


def test_estimates_are_invariant_to_row_order_and_batch_size():
    expected = get_effects(run_audit(get_ratings(), parallelism=3))
    shuffled = pa.Table.from_pandas(get_ratings().sample(frac=1, random_state=0), preserve_index=False)
    batched = pa.Table.from_batches(shuffled.to_batches(7000))
    assert_same_estimates(get_effects(run_audit(batched, parallelism=3)), expected)
    scores = score(expected, get_world().truth)
    assert scores.coverage >= 0.92
    assert scores.power >= 0.6


def test_a_repartitioned_spark_frame_gives_the_estimates_of_the_pandas_frame(spark, baseline):
    shuffled = spark.createDataFrame(get_ratings().sample(frac=1, random_state=0)).repartition(5)
    with run_audit(shuffled) as audit:
        assert_same_estimates(get_effects(audit), get_effects(baseline))


def test_repeated_pairs_count_once(baseline):
    table = get_ratings()
    duplicates = table.sample(4000, random_state=0)
    offset_copies = [duplicates.assign(rating=duplicates.rating + step) for step in (-1, 1)]
    conflicting = table.iloc[:1].assign(item=-1)
    audit = run_audit(
        pd.concat(
            [
                table,
                duplicates,
                *offset_copies,
                conflicting,
                conflicting.assign(treated=1 - conflicting.treated),
            ]
        )
    )
    assert audit.summary.set_aside == {"repeated_pair": 12_000, "conflicting_trait": 2}
    assert audit.summary.rows_read == audit.summary.rows_used + 12_002
    assert_same_estimates(get_effects(audit), get_effects(baseline))


def test_estimates_scale_with_the_ratings(baseline):
    table = get_ratings()
    actual = get_effects(run_audit(table.assign(rating=100 * table.rating + 1e6)))
    expected = get_effects(baseline)
    assert_same_estimates(actual.assign(theta=actual.theta / 100, se=actual.se / 100), expected)
    np.testing.assert_allclose(actual.p_value, expected.p_value, atol=0.005)


def test_binary_ratings_give_probability_points():
    table, rng = get_ratings(), np.random.default_rng(0)
    biased = table.evaluator % 10 == 0
    is_unbiased = table.evaluator.map(get_world().truth.set_index("evaluator").theta) == 0
    table = table.assign(rating=(table.rating >= 4).astype(int))[is_unbiased]
    is_zeroed = biased[is_unbiased] & (table.treated == 1) & (rng.random(len(table)) < 0.8)
    rate_reduction = (table.rating * is_zeroed).groupby(table.evaluator).sum() / table.groupby(
        "evaluator"
    ).treated.sum()
    effects = get_effects(run_audit(table.assign(rating=table.rating * ~is_zeroed)))
    scores = score(effects, (-rate_reduction.fillna(0)).rename("theta").reset_index())
    assert scores.coverage >= 0.92
    assert scores.power >= 0.3


def test_a_pair_level_trait_keeps_a_bias_that_everyone_shares():
    table = get_ratings().assign(treated=lambda t: ((t.evaluator + t.item) % 4 == 0).astype(int))
    summary = run_audit(table.assign(rating=table.rating + 0.5 * table.treated)).summary
    assert (summary.trait_level, summary.zero, summary.shared_gap) == ("pair", "same_items", None)
    assert summary.average_effect.estimate == pytest.approx(0.5, abs=0.05)
    assert summary.average_effect.high - summary.average_effect.low < 0.15
