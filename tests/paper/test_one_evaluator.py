from dataclasses import replace

import numpy as np
import pytest
from doubleml import DoubleMLData, DoubleMLPLR
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hcf_spark.errors import SettingsError
from hcf_spark.methods.paper.dml import EvaluatorData, PartiallyLinearModel
from hcf_spark.methods.paper.learners import make_learners
from hcf_spark.stats.inference import compute_robustness_value

rng = np.random.default_rng(0)
FACTORS = rng.normal(size=(120, 3))
TREATED = FACTORS[:, 0] + rng.normal(size=120) > 0
RATING = 0.5 * TREATED + FACTORS[:, 0] + rng.normal(size=120)
DATA = EvaluatorData(7, RATING, TREATED, np.array([0.1, 0.2, 0.3]), FACTORS, np.empty((120, 0)))


def test_the_default_is_doubleml_with_the_published_learners():
    model = PartiallyLinearModel(make_learners(), seed=4)
    draw, features = model.draw(DATA), np.column_stack([np.full((120, 3), DATA.evaluator_factors), FACTORS])
    forest = RandomForestRegressor(100, max_features=20, max_depth=5, min_samples_leaf=2)
    forest.set_params(random_state=draw.learners.rating.random_state)
    direct = DoubleMLPLR(
        DoubleMLData.from_arrays(features, RATING, 1 * TREATED), forest, LogisticRegression()
    )
    direct.set_sample_splitting(draw.splits).fit()
    fit = model.fit(DATA)
    assert (fit.theta, fit.se) == pytest.approx((direct.coef[0], direct.se[0]), rel=1e-12)
    expected = direct.sensitivity_analysis().sensitivity_params["rv"][0]
    assert compute_robustness_value(fit.theta, fit.confounding_scale) == pytest.approx(expected, abs=1e-3)


def test_fit_is_deterministic_given_seed_and_evaluator():
    learners = make_learners(make_pipeline(StandardScaler(), RandomForestRegressor(3)))

    def fit(seed, evaluator):
        model = PartiallyLinearModel(learners, folds=3, repetitions=2, seed=seed)
        return model.fit(replace(DATA, evaluator=evaluator))

    assert fit(0, 1) == fit(0, 1)
    assert len({fit(0, 1).theta, fit(1, 1).theta, fit(0, 2).theta}) == 3


@pytest.mark.parametrize("replication", range(3))
def test_copies_of_a_row_stay_on_one_side_of_every_split(replication):
    draw = PartiallyLinearModel(make_learners(), folds=4, repetitions=3).draw(DATA, replication)
    assert len(set(draw.rows)) < 100
    assert [len(repetition) for repetition in draw.splits] == [4, 4, 4]
    for repetition in draw.splits:
        assert sorted(np.concatenate([test for _, test in repetition])) == list(range(120))
        assert not any(set(draw.rows[train]) & set(draw.rows[test]) for train, test in repetition)


def test_a_failed_fit_keeps_its_cause():
    fit = PartiallyLinearModel(make_learners(Ridge())).fit(replace(DATA, treated=np.arange(120) == 0))
    assert np.isnan(fit.theta)
    assert "class" in fit.failure


def test_learners_by_name():
    rating, trait = make_learners(
        {"name": "sklearn.linear_model.Ridge", "params": {"alpha": 3}}, "GaussianNB"
    )
    assert (type(rating), rating.alpha, type(trait).__name__) == (Ridge, 3, "GaussianNB")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"rating": "RandomForestRegresor"}, "did you mean `RandomForestRegressor`"),
        ({"rating": "pathlib.Path"}, "not a scikit-learn"),
        ({"rating": {"name": "Ridge", "alpha": 1}}, "params"),
        ({"rating": {"name": "Ridge", "params": {"depth": 1}}}, "depth"),
        ({"rating": Ridge(alpha=-1)}, "alpha"),
        ({"rating": Ridge}, "instance"),
        ({"rating": LogisticRegression()}, "not a regressor"),
        ({"trait": "LinearSVC"}, "trait_learner.*predict_proba"),
    ],
)
def test_a_bad_learner_is_named(given, cause):
    with pytest.raises(SettingsError, match=cause):
        make_learners(**given)
