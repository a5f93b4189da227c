"""Outliers and rings: who counts in others' estimates, and the published measures of rater quality."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from pipeline.shared import get_effects, get_ratings, run_audit

from hcf_spark.config import Settings
from hcf_spark.inputs import Inputs
from hcf_spark.methods.calibrated.intercepts import fit_intercepts
from hcf_spark.simulate.labour import Labour

FAST = {"rank": 6, "iterations": 8, "evidence": "none"}


def build_dataset(table, **options):
    settings = Settings(**options)
    with Inputs({"ratings": table}, settings).open() as inputs:
        return inputs.build_dataset(settings)


def collect_profiles(dataset):
    profiles, metadata = map(dataset.engine.collect, (dataset.profiles, dataset.metadata))
    columns = {name: getattr(profiles, name) for name in ("agreement", "noise_sd", "severity")}
    index = np.array(profiles.id.to_pylist(), int)
    return pd.DataFrame(columns | {"is_peer": metadata.is_peer}, index).sort_index()


@cache
def get_clean_effects(item_factors):
    return get_effects(run_audit(get_ratings(), item_factors=item_factors, **FAST))


def add_ring(table, source, size, changed, dropped):
    rng, rows = np.random.default_rng(0), table[table.evaluator == source]
    rows = pd.concat([rows.assign(evaluator=1000 + index) for index in range(size - 1)], ignore_index=True)
    rows["rating"] = rows.rating.mask(rng.permutation(len(rows)) < changed * len(rows), rows.rating % 5 + 1)
    return pd.concat([table, rows[rng.random(len(rows)) >= dropped]], ignore_index=True)


def simulate_annotators(accuracies, item_count=200):
    """Every annotator labels every item, and guesses with probability 1 − accuracy."""
    rng = np.random.default_rng(0)
    evaluator, item = np.indices((len(accuracies), item_count)).reshape(2, -1)
    truth, guess = rng.integers(1, 6, item_count)[item], rng.integers(1, 6, len(item))
    rating = np.where(rng.random(len(item)) < np.array(accuracies)[evaluator], truth, guess)
    return pd.DataFrame({"evaluator": evaluator, "item": item, "rating": rating, "treated": item % 3 // 2})


@pytest.mark.parametrize(
    ("item_factors", "size", "changed", "dropped"), [("als", 30, 0.05, 0.05), ("project", 3, 0.1, 0.1)]
)
def test_source_of_a_ring_keeps_its_estimate_and_flag(item_factors, size, changed, dropped):
    expected = get_clean_effects(item_factors)
    source = expected.q_value.idxmin()
    table = add_ring(get_ratings(), int(source), size, changed, dropped)
    audit = run_audit(table, item_factors=item_factors, parallelism=3, **FAST)
    effects, quality = get_effects(audit), audit.summary.rater_quality
    members = [source, *map(str, range(1000, 999 + size))]
    assert effects.ring.dropna().to_dict() == dict.fromkeys(members, source)
    assert (quality.ring_count, quality.rings[0].size, quality.rings[0].members) == (
        1,
        size,
        tuple(members[:10]),
    )
    assert effects.flagged[members].all()
    assert effects.theta[source] == pytest.approx(expected.theta[source], abs=0.25 * expected.se[source])
    assert effects.se[members].min() > 0.9 * expected.se[source]


@pytest.mark.parametrize(
    "accuracies",
    [
        [0.95] * 20,
        [0.95] * 20 + [0.5] * 10,
        [0.9] * 15 + [0] * 5,
        [0.98] * 4 + [0.5] * 20,
        [0.98] * 4 + [0.4] * 5,
    ],
)
def test_accurate_annotators_are_no_ring(accuracies):
    assert build_dataset(simulate_annotators(accuracies)).rater_quality.rings == ()


def test_annotators_with_the_same_bias_are_no_ring():
    table = simulate_annotators([0.99] * 5 + [0.6] * 20)
    table["rating"] -= table.treated * (table.evaluator < 5)
    assert build_dataset(table).rater_quality.rings == ()


def test_five_stars_for_the_same_popular_items_are_no_ring():
    table, rng = get_ratings(), np.random.default_rng(0)
    popular = table.groupby("item").treated.agg(["size", "first"]).nlargest(60, "size")["first"]
    fans = pd.merge(
        pd.Series(range(1000, 1020), name="evaluator"), popular.rename("treated").reset_index(), how="cross"
    )
    fans["rating"] = 5 - (rng.random(len(fans)) < 0.1)
    assert build_dataset(pd.concat([table[fans.columns], fans])).rater_quality.rings == ()


@pytest.mark.parametrize("scale", ["auto", "any"])
def test_miscoded_evaluators_leave_the_others_flags(scale):
    table, expected = get_ratings(), get_clean_effects("als")
    miscoded = expected.index[expected.p_value > 0.2][:30]
    table["rating"] *= np.where(table.evaluator.astype(str).isin(miscoded), 20, 1)
    audit = run_audit(table, scale=scale, **FAST)
    assert get_effects(audit).flagged[expected.flagged].mean() >= 0.9
    quality = audit.summary.rater_quality
    assert 30 <= quality.unusual_count <= 32
    assert {(each.evaluator in miscoded, each.reason) for each in quality.unusual} == {(True, "scale")}


def test_reversed_evaluators_are_not_flagged_for_the_quality_gap():
    table, expected = get_ratings(), get_clean_effects("als")
    reversed_ids = expected.index[expected.p_value > 0.2][:30]
    rating = table.rating + table.treated
    audit = run_audit(
        table.assign(rating=rating.mask(table.evaluator.astype(str).isin(reversed_ids), 7 - rating)), **FAST
    )
    flagged = get_effects(audit).flagged
    assert flagged[reversed_ids].sum() <= 3
    assert flagged[expected.flagged].mean() >= 0.9


def test_outliers_are_named_with_their_reason():
    table = simulate_annotators([0.8] * 3 + [0] + [0.8] * 16)
    for evaluator, rating in enumerate([2 * table.rating, (table.rating - 1) / 4, 6 - table.rating]):
        table["rating"] = rating.where(table.evaluator == evaluator, table.rating)
    unusual = build_dataset(table, scale="any", parallelism=3).rater_quality.unusual
    expected = {"0": "scale", "1": "scale", "2": "reversed", "3": "noisy"}
    assert {each.evaluator: each.reason for each in unusual} == expected


def test_market_with_its_own_scale_has_no_outliers():
    table = simulate_annotators([0.7] * 30)
    other = table[table.evaluator < 5]
    other = other.assign(evaluator=other.evaluator + 100, item=other.item + 1000, rating=20 * other.rating)
    assert build_dataset(pd.concat([table, other]), scale="any").rater_quality.unusual_count == 0


def test_nobody_is_reversed_where_items_differ_only_by_taste():
    dataset = build_dataset(Labour(2, biased=0.1).world().ratings)
    assert dataset.rater_quality.unusual == ()
    assert not dataset.engine.collect(dataset.metadata).scale_error.any()


def test_bias_does_not_change_who_is_a_peer():
    table = simulate_annotators([0] + [0.7] * 19)
    table["rating"] += 30 * table.treated * (table.evaluator < 3)
    assert collect_profiles(build_dataset(table, scale="any")).is_peer.tolist() == [False] + [True] * 19


def test_quality_columns_equal_a_pandas_computation():
    table = get_ratings()
    table["rating"] *= np.where(table.evaluator == table.evaluator.mode()[0], 20, 1)
    profiles = collect_profiles(build_dataset(table, scale="any", parallelism=3))
    assert not profiles.is_peer.all()
    pairs = table.merge(table[table.evaluator.map(profiles.is_peer)], on="item", suffixes=("", "_peer"))
    peer_means = (
        pairs[pairs.evaluator != pairs.evaluator_peer].groupby(["evaluator", "item"]).rating_peer.mean()
    )
    table = table.join(peer_means, ["evaluator", "item"], how="inner").eval(
        "difference = rating - rating_peer"
    )
    table["square"] = (
        table.difference - table.groupby(["evaluator", "treated"]).difference.transform("mean")
    ) ** 2
    by_evaluator = table.groupby("evaluator")
    expected = {
        "agreement": by_evaluator[["rating", "rating_peer"]].corr().xs("rating", level=1).rating_peer,
        "noise_sd": np.sqrt(
            by_evaluator.square.sum() / (by_evaluator.size() - by_evaluator.treated.nunique())
        ),
        "severity": by_evaluator.difference.mean(),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(profiles[name], values, atol=1e-5)


def test_intercepts_do_not_depend_on_parallelism():
    table = get_ratings()
    single, several = (fit_intercepts(build_dataset(table, parallelism=count)) for count in (1, 8))
    assert several.item_model.penalty == pytest.approx(single.item_model.penalty)
    assert (several.sd, *several.mean_intercepts) == pytest.approx(
        (single.sd, *single.mean_intercepts), abs=1e-6
    )


@pytest.mark.exhaustive
def test_spark_finds_the_same_outliers_and_rings(spark):
    table = get_ratings()
    source, miscoded = table.evaluator.value_counts().index[:2]
    table["rating"] *= np.where(table.evaluator == miscoded, 20, 1)
    table, settings = add_ring(table, source, 5, 0.05, 0.05), {"scale": "any", "parallelism": 3, **FAST}
    expected = run_audit(table, engine="driver", **settings)
    with run_audit(table, engine="spark", **settings) as actual:
        assert actual.summary.rater_quality.rings == expected.summary.rater_quality.rings != ()
        assert actual.summary.rater_quality.unusual[0].evaluator == str(miscoded)
        columns = ["agreement", "noise_sd", "severity", "ring"]
        pd.testing.assert_frame_equal(get_effects(actual)[columns], get_effects(expected)[columns])
