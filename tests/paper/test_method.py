"""`method="paper"` from end to end."""

import numpy as np
import pandas as pd
import pytest
from doubleml import DoubleMLData, DoubleMLPLR
from joblib import parallel_config
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

from hcf_spark import EvaluatorBias
from hcf_spark.errors import InputError, SettingsError
from hcf_spark.methods.paper import estimates as paper
from hcf_spark.simulate.labour import Labour
from hcf_spark.simulate.score import score

WORLD = Labour(evaluators=24, items=300, density=0.7, shift=1.0).world()
# 17 components keep all 17 features, and cannot be fitted to fewer ratings than that.
LEARNER = make_pipeline(PCA(17), Ridge(1e-3))
QUICK = {"method": "paper", "folds": 4, "dml_folds": 3, "seed": 3, "parallelism": 2}
QUICK |= {"rating_learner": LEARNER, "controls": ["length"]}


def make_ratings():
    """Return ratings in which evaluator 0 has 22, 1 has too few to test, and only 2 rates item 999."""
    rows = WORLD.ratings.sample(frac=1, random_state=0)
    rows = rows[rows.groupby("evaluator").cumcount() < rows.evaluator.map({0: 22, 1: 3}).fillna(999)]
    lone = pd.DataFrame([{"evaluator": 2, "item": 999, "rating": 0.5, "treated": 0}])
    return pd.concat([rows, lone]).assign(length=lambda rows: rows.item % 7)


def get_effects(audit):
    return audit.to_pandas().drop(columns="run_id").set_index("evaluator", drop=False).sort_index()


@pytest.fixture(scope="module")
def run():
    """An audit, and each evaluator's input to DoubleML."""
    samples, iter_evaluator_data = [], paper.iter_evaluator_data

    def record_samples(*arguments, **inputs):
        actual = list(iter_evaluator_data(*arguments, **inputs))
        samples.extend(actual)
        return actual

    estimator = EvaluatorBias(**QUICK, rank_grid=[1, 8])
    # The patch applies only in this process, so the kernels must not run in worker processes.
    with pytest.MonkeyPatch.context() as patch, parallel_config(backend="sequential"):
        patch.setattr(paper, "iter_evaluator_data", record_samples)
        audit = estimator.fit(make_ratings())
    with audit:
        yield estimator.settings, audit.summary, get_effects(audit), samples


def test_validation_finds_the_better_rank_and_estimates_beat_ols(run):
    _, summary, effects, _ = run
    assert (summary.rank, summary.penalty, summary.zero) == (8, 0.01, "as_published")
    assert "not calibrated" in " ".join(str(summary).split())
    assert score(effects, WORLD.truth).rmse < 0.75 * score(effects, WORLD.truth, naive=True).rmse


def test_one_failed_fit_is_a_status(run):
    _, summary, effects, _ = run
    assert (effects.status["0"], summary.tested) == ("fit_failed", 22)
    assert effects.status["1"].startswith("too_few")
    assert effects.theta[["0", "1"]].isna().all()


def test_an_evaluator_gets_what_doubleml_gives_on_the_same_embeddings_and_folds(run):
    settings, _, effects, samples = run
    rows = make_ratings().query("evaluator == 2").sort_values("rating")
    [sample] = [
        s for s in samples if len(s.rating) == len(rows) and np.allclose(np.sort(s.rating), rows.rating)
    ]
    rows = rows.iloc[sample.rating.argsort().argsort()]
    features = np.column_stack(
        [np.full((len(rows), 8), sample.evaluator_factors), sample.item_factors, sample.controls]
    )
    assert np.corrcoef(sample.controls[:, 0], rows.length)[0, 1] == pytest.approx(1)
    data = DoubleMLData.from_arrays(features, rows.rating.to_numpy(), rows.treated.to_numpy())
    direct = DoubleMLPLR(data, LEARNER, LogisticRegression())
    direct.set_sample_splitting(paper.build_paper_model(settings).draw(sample).splits).fit()
    expected = [direct.coef[0], direct.se[0], direct.pval[0], *direct.confint().iloc[0]]
    actual = effects.loc["2", ["theta", "se", "p_value", "ci_low", "ci_high"]].tolist()
    assert actual == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "source", ["pandas", pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.exhaustive])]
)
def test_bootstrap_changes_only_standard_errors_for_any_row_order(request, run, source):
    plain = run[2].dropna(subset="theta")
    shuffled = make_ratings().sample(frac=1, random_state=1)
    if source == "spark":
        shuffled = request.getfixturevalue("spark").createDataFrame(shuffled).repartition(3)
    with EvaluatorBias(**QUICK, rank=8, bootstrap=2).fit(shuffled) as audit:
        boot = get_effects(audit).loc[plain.index]
    assert ((boot.theta - plain.theta).abs() < 0.01 * plain.se).all()
    assert (boot.se != plain.se).all()
    assert 0.7 < (boot.se / plain.se).median() < 5
    np.testing.assert_allclose((boot.ci_high - boot.theta) / boot.se, 12.706, rtol=1e-3)  # Student's t(1)


def test_a_bad_learner_is_refused_before_the_ratings_are_read():
    with pytest.raises(SettingsError, match="Ridge"):
        EvaluatorBias(method="paper", rating_learner="Rigde").fit(pd.DataFrame())


def test_when_every_fit_fails_the_error_gives_the_cause():
    failures = paper.Failures(["RuntimeError: no"], np.array([2, 1]), np.array([2, 1]))
    with pytest.raises(InputError, match="3 of 3 evaluators, the first with RuntimeError: no"):
        paper.report_failures(failures)
