"""Irregular tables on which the false-discovery rate must stay controlled."""

import numpy as np
import pandas as pd
import pytest
from pipeline.shared import (
    assert_fdr_controlled,
    assert_same_estimates,
    get_effects,
    get_ratings,
    get_world,
    run_audit,
)

from hcf_spark.errors import InputError
from hcf_spark.simulate.marketplace import Marketplace
from hcf_spark.simulate.score import score


def assert_valid(audit, truth, power):
    scores = score(get_effects(audit), truth)
    assert_fdr_controlled(scores)
    assert scores.power >= power
    return scores


def simulate_markets(count, evaluators, cross_market_share=0.0):
    """Return the ratings and truth of `count` markets, each with its own quality gap and item factors."""
    worlds = [
        Marketplace(k, 80 * evaluators, evaluators, 250, effect=-1.2, activity_skew=0.4).world()
        for k in range(count)
    ]
    table = pd.concat([each.ratings.assign(market=k) for k, each in enumerate(worlds)], ignore_index=True)
    truth = pd.concat(
        [each.truth.assign(evaluator=lambda t, k=k: t.evaluator + 1000 * k) for k, each in enumerate(worlds)]
    )
    table["rating"] += table.treated * (table.market % 3 - 1)
    table[["evaluator", "item"]] += 1000 * table[["market"]].to_numpy()
    cross_market_rows = table[table.evaluator % 1000 < cross_market_share * evaluators].sample(
        frac=0.05, random_state=0
    )
    cross_market_rows = cross_market_rows.assign(
        evaluator=(cross_market_rows.evaluator + 1000) % (1000 * count),
        market=(cross_market_rows.market + 1) % count,
    )
    return pd.concat([table, cross_market_rows]), truth


def test_the_scale_and_shift_of_a_control_move_no_estimate():
    table = get_ratings().assign(day=lambda t: np.random.default_rng(0).random(len(t)) + 0.3 * t.treated)
    milliseconds = table.assign(day=1_767_225_600_000 + 3e10 * table.day)
    assert_same_estimates(*(get_effects(run_audit(each, controls="day")) for each in (milliseconds, table)))


@pytest.mark.parametrize("kind", ["mislabelled", "badge"])
def test_a_trait_that_varies_a_little_within_items_stays_item_level(kind):
    table, uniform_draw = get_ratings(), np.random.default_rng(0).random(len(get_ratings()))
    treated = (
        table.treated ^ (uniform_draw < 0.01)
        if kind == "mislabelled"
        else table.treated * (uniform_draw > table.item % 4 / 10)
    )
    audit = run_audit(table.assign(treated=treated, rating=table.rating + 0.5 * table.treated))
    assert audit.summary.trait_level == "item"
    assert audit.summary.diagnostics.mixed_items == (treated.groupby(table.item).nunique() == 2).sum() > 80
    assert_valid(audit, get_world().truth, power=0.5)


@pytest.mark.parametrize(("code", "row_count"), [(999, 1), (99, 900)])
def test_a_value_far_outside_the_scale_changes_nothing_but_a_count(code, row_count):
    table = get_ratings()
    outliers = table.sample(row_count, random_state=0).assign(rating=code)
    scale = "auto" if row_count == 1 else f"{table.rating.min()},{table.rating.max()}"  # frequent: a question
    audit = run_audit(pd.concat([table.drop(outliers.index), outliers]), scale=scale)
    assert (audit.summary.set_aside, audit.summary.reading.outside_scale) == (
        {"outside_scale": row_count},
        {str(code): row_count},
    )
    assert_same_estimates(get_effects(audit), get_effects(run_audit(table.drop(outliers.index))))


def test_prices_keep_every_row_and_their_units(baseline):
    table = get_ratings()
    list_price = np.random.default_rng(0).lognormal(3, 1.5, 400)[table.item]
    table["rating"] = (list_price * np.exp(table.rating / 2)).round(2)
    audit = run_audit(table, evidence="all")
    assert (audit.summary.set_aside, audit.summary.diagnostics.log_scale) == ({}, True)
    assert not baseline.summary.diagnostics.log_scale
    # The bias multiplied each treated price by about exp(theta / 2).
    treated_mean = table[table.treated == 1].groupby("evaluator").rating.mean()
    truth = get_world().truth.assign(theta=lambda t: -t.evaluator.map(treated_mean) * np.expm1(-t.theta / 2))
    assert assert_valid(audit, truth, power=0.5).coverage >= 0.9
    contribution_sums = audit.to_pandas("evidence").groupby("evaluator").contribution.sum()
    np.testing.assert_allclose(
        contribution_sums, get_effects(audit).theta[contribution_sums.index], atol=1e-6
    )


def test_accounts_that_copy_an_evaluator_count_once(baseline):
    table, expected = get_ratings(), get_effects(baseline)
    copied = table[table.evaluator == int(expected.q_value.idxmin())]
    audit = run_audit(pd.concat([table, *(copied.assign(evaluator=1000 + k) for k in range(10))]))
    effects = get_effects(audit)
    assert (audit.summary.statuses["copy"], audit.summary.set_aside) == (
        10,
        {"copied_account": 10 * len(copied)},
    )
    assert set(effects.copy_of.dropna()) == {expected.q_value.idxmin()}
    assert_same_estimates(effects[effects.status != "copy"], expected)


def test_raters_who_mostly_agree_are_no_copies_of_each_other():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        [(evaluator, item, item % 2) for evaluator in range(60) for item in range(40)],
        columns=["evaluator", "item", "treated"],
    )
    table["rating"] = (table.item % 5 + (rng.random(len(table)) < 0.03)).astype(float)
    assert table.groupby("evaluator").rating.agg(tuple).duplicated().sum() > 10
    assert run_audit(table).summary.statuses == {"tested": 60}


@pytest.mark.parametrize(
    ("item_factors", "cross_market_share"),
    [("als", 0), ("als", 0.1), pytest.param("project", 0.1, marks=pytest.mark.exhaustive)],
)
def test_each_market_gets_its_own_zero(item_factors, cross_market_share):
    table, truth = simulate_markets(3, 200, cross_market_share)
    audit = run_audit(table, item_factors=item_factors, parallelism=2)
    effects, summary = get_effects(audit), audit.summary
    assert (summary.diagnostics.blocks, len(summary.markets)) == (1 if cross_market_share else 3, 3)
    modal_markets = effects.groupby(effects.evaluator.astype(int) // 1000).market.agg(
        lambda each: each.mode()[0]
    )
    assert (effects.market == (effects.evaluator.astype(int) // 1000).map(modal_markets)).mean() > 0.99
    gaps = [summary.markets[int(number) - 1].shared_gap.estimate for number in modal_markets]
    assert np.diff(gaps) == pytest.approx([1, 1], abs=0.3)
    assert assert_valid(audit, truth, power=0.7).coverage >= 0.92


def test_many_small_blocks_are_audited_each_against_its_own_zero():
    table, truth = simulate_markets(25, 20)
    audit = run_audit(table, parallelism=2)
    assert (audit.summary.small_markets, audit.summary.diagnostics.blocks) == (24, 25)
    scores = assert_valid(audit, truth, power=0.3)
    assert (scores.tested > 480, scores.coverage >= 0.92) == (True, True)


def test_groups_are_tested_within_their_block_unless_they_are_all_of_it():
    table, _ = simulate_markets(3, 200)
    team_index = table.evaluator % 5
    table["team"] = np.where(table.market == 0, "whole", table.market.astype(str) + team_index.astype(str))
    table["rating"] -= 0.6 * table.treated * (table.team == "23")
    groups = run_audit(table, group_by="team").to_pandas("group_effects").set_index("group")
    assert groups.status.to_dict() == {
        team: "whole_block" if team == "whole" else "tested" for team in set(table.team)
    }
    assert groups.index[groups.flagged].tolist() == ["23"]
    assert groups.theta["23"] == pytest.approx(-0.6, abs=3 * groups.se["23"])


def test_an_error_in_zero_that_all_low_count_evaluators_share_flags_no_group():
    table = Marketplace(3, 60_000, 6000, 300, biased=0, activity_skew=1.3, regions=6).world().ratings
    is_low_count = table.groupby("evaluator").item.transform("size") < 20
    audit = run_audit(
        table.assign(rating=table.rating + 0.3 * table.treated * is_low_count), group_by="region"
    )
    assert (audit.summary.groups.count, audit.summary.groups.flagged) == (6, 0)


def test_evaluators_whose_rows_name_several_groups_are_counted_or_refused():
    table = get_ratings()
    is_relabelled = (table.evaluator < 7) & ~table.evaluator.duplicated()
    assert (
        run_audit(
            table.assign(region=table.region.mask(is_relabelled, 9)), group_by="region"
        ).summary.diagnostics.unclear_groups
        == 7
    )
    with pytest.raises(InputError, match=r"such as '\d+', have no clear value of 'kind'.*--group-by"):
        run_audit(table.assign(kind=table.item % 3), group_by="kind")


def test_no_flag_is_more_likely_wrong_than_right():
    effects = get_effects(run_audit(get_ratings(), fdr=0.6))
    assert effects.flagged.sum() > 25
    assert effects.wrong_sign_probability[effects.flagged].max() <= 0.6
    assert (effects.flagged == (effects.q_value <= 0.6)).all()


def test_a_gap_that_own_taste_absorbed_is_marked(baseline):
    tested = get_effects(baseline).query("status == 'tested'")
    with_taste = (tested.theta + tested.taste_gap).abs()
    expected = (with_taste > 3 * tested.se) & (with_taste > 2 * tested.theta.abs())
    assert tested.mostly_taste.tolist() == expected.tolist()
    assert baseline.summary.mostly_taste == expected.sum() > 0
    # naive_theta − theta is taste_gap, plus the quality gap and sampling error.
    assert np.polyfit(tested.taste_gap, tested.naive_theta - tested.theta, 1)[0] == pytest.approx(1, abs=0.15)
    marked = tested[tested.mostly_taste]
    assert (marked.taste_gap.abs() > marked.theta.abs()).all()
