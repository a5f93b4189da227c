from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from hcf_spark.errors import InputError, SettingsError
from hcf_spark.simulate.labour import Labour
from hcf_spark.simulate.marketplace import Marketplace
from hcf_spark.simulate.score import score

SMALL = Labour(evaluators=40, items=4000)


def compute_gap_errors(world):
    means = world.ratings.groupby(["evaluator", "treated"]).rating.mean().unstack()
    return means[1] - means[0] - world.truth.theta


def test_naive_gaps_are_right_without_confounding_and_wrong_with_it():
    assert compute_gap_errors(replace(SMALL, shift=0).world()).std() < 0.012
    assert compute_gap_errors(SMALL.world()).std() > 0.025
    assert compute_gap_errors(replace(SMALL, separate_clusters=True).world()).std() > 0.015


def test_ratings_follow_the_latent_spaces():
    design = replace(SMALL, biased=0.25)
    world, latent = design.world(), design.latent()
    rows = world.ratings
    taste, style = latent.preferences[rows.evaluator], latent.characteristics[rows.item]
    cosine = (taste * style).sum(1) / np.linalg.norm(taste, axis=1) / np.linalg.norm(style, axis=1)
    bias = world.truth.theta.to_numpy()[rows.evaluator] * rows.treated
    regressors = np.column_stack([np.ones(len(rows)), cosine, bias])
    (_, match_weight, bias_weight), (squares,), *_ = np.linalg.lstsq(regressors, rows.rating)
    assert bias_weight == pytest.approx(1, abs=0.06)
    assert match_weight / np.sqrt(squares / len(rows)) == pytest.approx(5, rel=0.03)
    assert (rows.rating.min(), rows.rating.max(), (world.truth.theta != 0).sum()) == (0, 1, 10)


def test_selection_changes_only_which_pairs_are_observed():
    designs = [replace(SMALL, selection=case) for case in (1, 2, 3)]
    tables = [design.world().ratings for design in designs]
    assert [len(table) for table in tables] == pytest.approx([16_000] * 3, rel=0.03)
    assert tables[1].treated.mean() > tables[0].treated.mean() + 0.04
    np.testing.assert_array_equal(designs[0].latent().theta, designs[2].latent().theta)


@pytest.mark.parametrize("skew", [0.0, 0.9, 2.0])
def test_marketplace_has_the_requested_size_and_no_repeated_pair(skew):
    design = Marketplace(
        ratings=40_000, evaluators=3_000, items=900, activity_skew=skew, popularity_skew=skew
    )
    ratings = design.world().ratings
    assert len(ratings) == pytest.approx(40_000, rel=0.01)
    assert ratings.evaluator.nunique() == 3_000
    assert not ratings.duplicated(["evaluator", "item"]).any()
    assert set(ratings.rating) == {1, 2, 3, 4, 5}
    assert (ratings.groupby("evaluator").size().median() <= 5) == (skew == 2)


def test_marketplace_truth_is_the_mean_change_in_treated_ratings():
    design = Marketplace(ratings=60_000, evaluators=100, biased=0.3, activity_skew=0)
    biased, unbiased = design.world(), replace(design, effect=0).world()
    change = (biased.ratings.rating - unbiased.ratings.rating)[biased.ratings.treated == 1]
    assert (biased.truth.theta != 0).sum() == 30
    np.testing.assert_allclose(change.groupby(biased.ratings.evaluator).mean(), biased.truth.theta, atol=0.12)


@pytest.mark.exhaustive
def test_spark_generates_the_same_marketplace_as_numpy(spark):
    from hcf_spark.spark.simulation import generate_frame

    design = Marketplace(seed=3, ratings=260_000)
    world = design.world()
    assert design.chunk_count > 1
    pd.testing.assert_frame_equal(generate_frame(spark, design, "ratings").toPandas(), world.ratings)
    pd.testing.assert_frame_equal(generate_frame(spark, design, "truth").toPandas(), world.truth)


@pytest.mark.parametrize(
    ("design", "settings", "cause"),
    [
        (Labour, {"biased": 10}, "share"),
        (Labour, {"selection": 4}, "1, 2 or 3"),
        (Labour, {"evaluators": 10**6}, "marketplace"),
        (Marketplace, {"ratings": 10**9}, "allow 3,000 to 3,000,000"),
    ],
)
def test_an_impossible_design_is_refused(design, settings, cause):
    with pytest.raises(SettingsError, match=cause):
        design(**settings)


EFFECTS = pd.DataFrame(
    {
        "evaluator": ["2", "0", "1", "3"],
        "status": ["tested", "tested", "tested", "too_few_treated"],
        "theta": [1.0, 0.0, 2.0, None],
        "ci_low": [0.5, -1.0, 1.0, None],
        "ci_high": [1.5, 1.0, 4.0, None],
        "flagged": [True, False, True, False],
        "naive_theta": [0.0, 1.9, 3.0, None],
        "naive_se": [1.0, 1.0, 1.0, None],
        "naive_q_value": [0.9, 0.05, 0.2, None],
    }
)
TRUTH = pd.DataFrame({"evaluator": [0, 1, 2, 3], "theta": [0.0, 3.0, 0.0, 9.0]})


def test_score_of_a_worked_example():
    adjusted, naive = score(EFFECTS, TRUTH), score(EFFECTS, TRUTH, naive=True)
    assert (adjusted.tested, adjusted.flags, adjusted.fdp, adjusted.power, adjusted.bias) == (3, 2, 0.5, 1, 0)
    assert (adjusted.coverage, adjusted.mae, adjusted.rmse**2, adjusted.correlation**2) == pytest.approx(
        [2 / 3] * 3 + [0.75]
    )
    assert (naive.flags, naive.fdp, naive.power, naive.coverage) == (1, 1, 0, 1)


def test_score_refuses_the_truth_of_another_table():
    with pytest.raises(InputError, match="evaluator 2"):
        score(EFFECTS, TRUTH.head(2))
