"""Evaluators, items and whole tables that are degenerate or extreme."""

import numpy as np
import pandas as pd
import pytest
from pipeline.shared import get_effects, get_ratings, get_world, run_audit
from scipy import stats

from hcf_spark.errors import InputError
from hcf_spark.simulate.score import score

IDS = ["007", "7.5", "9007199254740993", "9007199254740992", "<script>`'=1+1"]


def build_evaluator_rows(evaluator, treated, control, rating=None):
    items = get_ratings().drop_duplicates("item")
    selected = pd.concat([items[items.treated == 1].head(treated), items[items.treated == 0].head(control)])
    return selected.assign(evaluator=evaluator, rating=selected.rating if rating is None else rating)


@pytest.fixture(scope="module")
def edge_case_audit():
    """The audit and input of one table with every edge case. Its most popular items span partitions."""
    table, rng = get_ratings(), np.random.default_rng(0)
    small_block = table[table.evaluator < 30].assign(
        evaluator=lambda t: t.evaluator + 1000,
        item=lambda t: t.item + 1000,
        rating=lambda t: t.rating + 2 * t.treated,
    )
    exclusive_items = np.arange(10_000, 25_000)
    prolific = pd.DataFrame(
        {
            "item": exclusive_items,
            "treated": exclusive_items % 2,
            "rating": rng.integers(1, 6, len(exclusive_items)),
        }
    )
    universal_item = pd.DataFrame(
        {"evaluator": range(300), "item": -1, "treated": 0, "rating": rng.integers(1, 6, 300)}
    )
    parts = [
        table,
        small_block,
        universal_item,
        prolific.assign(evaluator="prolific"),
        build_evaluator_rows("prolific", 50, 50),
        *(
            build_evaluator_rows(name, treated, 30)
            for name, treated in zip(IDS, (0, 1, 2, 3, 4), strict=True)
        ),
        build_evaluator_rows("only treated", 30, 0),
        build_evaluator_rows("few", 6, 6),
        build_evaluator_rows("constant", 20, 20, rating=3),
        build_evaluator_rows("blank", 20, 20, rating=np.nan),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hcf_spark.dataset.build.MAX_RATERS_PER_PARTITION", 200)
        table = pd.concat(parts).astype({"evaluator": str})
        return run_audit(table, parallelism=3), table


def test_untestable_evaluators_get_a_status_and_no_test(edge_case_audit):
    effects = get_effects(edge_case_audit[0])
    assert effects.status[["only treated", "few", "constant", "blank", *IDS[:3]]].tolist() == [
        *("too_few_control", "too_few_ratings", "constant_ratings", "no_usable_ratings"),
        *["too_few_treated"] * 3,
    ]
    tested, others = effects[effects.status == "tested"], effects[effects.status != "tested"]
    assert others[["theta", "se", "p_value", "q_value", "naive_theta", "shrunk_theta"]].isna().all(axis=None)
    assert not others.flagged.any()
    np.testing.assert_allclose(tested.naive_q_value, stats.false_discovery_control(tested.naive_p_value))


def test_ids_are_preserved(edge_case_audit):
    audit, table = edge_case_audit
    assert sorted(get_effects(audit).evaluator) == sorted(set(table.evaluator))


def test_items_with_one_rater_are_kept(edge_case_audit):
    prolific = get_effects(edge_case_audit[0]).loc["prolific"]
    assert (prolific.status, prolific.n) == ("tested", 15_100)
    assert np.isfinite([prolific.theta, prolific.se]).all()


def test_a_prolific_evaluator_and_split_items_leave_other_estimates_valid(edge_case_audit):
    audit, table = edge_case_audit
    popularity = table.dropna(subset="rating").groupby("item").size()
    distribution = audit.summary.variables["ratings per item"]
    assert (distribution.count, distribution.max) == (len(popularity), popularity.max())
    scores = score(get_effects(audit).filter(map(str, range(300)), axis=0), get_world().truth)
    assert scores.coverage >= 0.92
    assert scores.power >= 0.6


def test_a_small_block_is_measured_from_its_own_zero(edge_case_audit):
    audit, _ = edge_case_audit
    small_block = get_effects(audit).loc[[str(number) for number in range(1000, 1030)]]
    assert audit.summary.diagnostics.blocks == 2
    assert audit.summary.diagnostics.largest_block_share == pytest.approx(
        1 - small_block.n.sum() / audit.summary.rows_used
    )
    assert (audit.summary.small_markets, set(small_block.market)) == (1, {0})
    truth = get_world().truth.assign(evaluator=lambda t: t.evaluator + 1000)
    scores = score(small_block, truth)
    assert scores.tested > 25
    assert abs(scores.bias) < 0.15
    assert scores.coverage >= 0.9


def test_no_testable_evaluator_raises_an_error_with_counts_and_the_option():
    with pytest.raises(InputError, match=r"none of the 300 evaluators.*--min-ratings"):
        run_audit(get_ratings(), min_ratings=5000)


def test_single_raters_are_an_error():
    with pytest.raises(InputError, match="taste cannot be separated from bias"):
        run_audit(get_ratings().assign(item=lambda table: range(len(table))))


def test_a_trait_that_the_controls_predict_gives_no_estimate():
    table = get_ratings().assign(genre=lambda t: np.array(list("abcd"))[2 * t.treated + t.item % 2])
    with pytest.raises(InputError, match="no overlap"):
        run_audit(table, controls=["genre"])


def test_an_evaluator_with_too_many_ratings_is_refused(monkeypatch):
    monkeypatch.setattr("hcf_spark.dataset.build.MAX_RATINGS_PER_EVALUATOR", 100)
    with pytest.raises(InputError, match="the limit is 100"):
        run_audit(get_ratings())


def test_fewer_evaluators_than_partitions_are_tested():
    table = get_ratings()
    effects = get_effects(
        run_audit(table[table.evaluator.isin(table.evaluator.value_counts().index[:3])], parallelism=5)
    )
    assert effects.status.tolist() == ["tested"] * 3
    assert np.isfinite(effects.q_value).all()
