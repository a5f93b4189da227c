import numpy as np
import pandas as pd
import pytest

from hcf_spark import EvaluatorBias, check_audit
from hcf_spark.errors import SettingsError
from hcf_spark.simulate.rating_scale import RatingScale
from hcf_spark.stats.ragged import Groups

RNG, SIZE = np.random.default_rng(0), 200_000


@pytest.mark.parametrize(
    ("rating", "shift", "is_discrete", "log_offset"),
    [
        (np.rint(RNG.normal(4.3, 1, SIZE)).clip(1, 5), 0.4, True, None),
        (1.0 * (RNG.random(SIZE) < 0.6), -0.2, True, None),
        (RNG.poisson(0.06, SIZE) / 2, -0.02, True, None),
        (RNG.lognormal(3, 1, SIZE), -12.0, False, 0.0),
    ],
    ids=["stars", "binary", "rare", "prices"],
)
def test_planted_ratings_stay_on_the_scale_and_move_by_the_effect(rating, shift, is_discrete, log_offset):
    values = np.unique(rating) if is_discrete else None
    scale = RatingScale(rating.min(), rating.max(), values, log_offset, np.median(rating) == rating.min())
    evaluators, treated = Groups(np.arange(SIZE) % 2, 2), np.arange(SIZE) < SIZE / 2
    planted = scale.shift_ratings(rating, evaluators, treated, np.array([shift, 0]), np.random.default_rng(1))
    is_shifted = treated & (evaluators.codes == 0)
    assert (planted - rating)[is_shifted].mean() == pytest.approx(shift, rel=0.05)
    assert np.array_equal(planted[~is_shifted], rating[~is_shifted])
    assert rating.min() <= planted.min() <= planted.max() <= rating.max()
    assert values is None or np.isin(planted, values).all()


def simulate_applications():
    """Each of 40 firms has 60 jobs with 4 applications. Every firm calls back fewer treated ones."""
    rng, job = np.random.default_rng(0), np.arange(9600) // 4
    treated = np.arange(len(job)) % 2
    callback = rng.random(len(job)) < rng.uniform(0.2, 0.7, 2400)[job] - 0.15 * treated
    columns = {"evaluator": job % 40, "item": np.arange(len(job)), "job": job, "treated": treated}
    return pd.DataFrame(columns).assign(rating=callback.astype(int), visits=rng.integers(1, 3, len(job)))


def simulate_pairs():
    """Each of 30 evaluators scores 100 items with and without the trait, and all favour it."""
    rng = np.random.default_rng(0)
    evaluator, item, treated = np.indices((30, 100, 2)).reshape(3, -1)
    rating = rng.normal(rng.normal(size=(30, 100))[evaluator, item] + 0.3 * treated, 0.5)
    return pd.DataFrame({"evaluator": evaluator, "item": item, "treated": treated, "rating": rating})


@pytest.mark.parametrize(
    ("table", "settings", "effect"),
    [
        (simulate_applications(), {"randomized": True, "strata": "job", "weight": "visits"}, -0.3),
        (simulate_pairs(), {"parallelism": 3}, 0.5),
    ],
    ids=["randomized", "paired"],
)
def test_check_of_an_experiment_finds_the_planted_bias_and_none_in_the_placebo(table, settings, effect):
    check = check_audit(EvaluatorBias(**settings), table, trials=1, effects=[effect], biased=0.3)
    assert check.power.estimate > 0.7
    assert check.coverage.estimate > 0.8
    assert check.placebo_trials == 1
    assert check.placebo_flagged <= 2  # the real trait flags most evaluators
    assert abs(check.placebo_gap.estimate) < abs(effect) / 8
    assert check.placebo_coverage.estimate >= 0.8


def test_an_effect_that_leaves_the_scale_is_refused():
    with pytest.raises(SettingsError, match=r"off the scale of 0 to 1.*--effect"):
        check_audit(EvaluatorBias(randomized=True), simulate_applications(), effects=[-0.5])
