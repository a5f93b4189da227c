"""The evidence and impact tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pipeline.shared import get_effects, get_ratings, get_world, run_audit

from hcf_spark.simulate.marketplace import Marketplace


@pytest.fixture(scope="module", params=["item", "pair", "controls and cluster", "reference"])
def evidence_case(request):
    """An input table, its settings, and its audit with evidence for every tested evaluator."""
    table = get_ratings().assign(
        price=lambda t: t.item % 13 + t.treated, owner=lambda t: "o" + (t.item % 40).astype(str)
    )
    settings = {"evidence": "all", "parallelism": 3}
    if request.param == "pair":
        table["treated"] = ((table.evaluator + table.item) % 4 == 0).astype(int)
    if request.param == "controls and cluster":
        settings |= {"controls": "price", "cluster": "owner"}
    if request.param == "reference":
        settings["reference"] = get_world().truth.query("theta == 0").head(80)
    table = table.astype({"evaluator": str, "item": str})
    return table, settings, run_audit(table, **settings)


def test_evidence_has_every_input_row_of_the_tested_evaluators(evidence_case):
    table, settings, audit = evidence_case
    evidence, tested = audit.to_pandas("evidence"), get_effects(audit).query("status == 'tested'")
    expected = table[table.evaluator.isin(tested.index)]
    joined = expected.merge(evidence, on=["evaluator", "item"], suffixes=("", "_stored"), validate="1:1")
    assert len(joined) == len(expected) == len(evidence)
    for name in ("rating", "treated", *(["owner"] if "cluster" in settings else [])):
        assert (joined[name] == joined[f"{name}_stored"]).all()
    pd.testing.assert_series_equal(
        evidence.groupby("evaluator").contribution.sum(), tested.theta, check_names=False, atol=1e-9
    )


def test_a_refit_with_ratings_set_to_expected_lowers_the_gap_by_their_contributions(evidence_case):
    """The independent answer is a second audit, in which 15 evaluators' 6 largest contributions are removed.

    It compares `raw_theta`, because contributions hold the meta-regression fixed and a second audit refits it.
    """
    table, settings, audit = evidence_case
    before = get_effects(audit).query("status == 'tested' and n >= 60").head(15)
    evidence = audit.to_pandas("evidence").query("evaluator in @before.index")
    removed = evidence.sort_values("contribution").groupby("evaluator").tail(6)
    edited = table.merge(removed[["evaluator", "item", "expected"]], how="left")
    edited["rating"] = edited.expected.fillna(edited.rating)
    after = get_effects(run_audit(edited, **settings, scale="any")).loc[before.index]

    predicted = removed.groupby("evaluator").contribution.sum()
    actual = before.raw_theta - after.raw_theta
    assert (predicted > 0.4 * before.se).all()
    assert np.sqrt(np.square((actual - predicted) / before.se).mean()) < 0.1  # the item factors move a little
    assert actual.sum() == pytest.approx(predicted.sum(), rel=0.03)


def test_flagged_evaluators_treated_ratings_differ_from_expected_by_theta(baseline):
    evidence, effects = baseline.to_pandas("evidence"), get_effects(baseline)
    assert set(evidence.evaluator) == set(effects.index[effects.flagged])
    excess = (
        (evidence.rating - evidence.expected).groupby([evidence.evaluator, evidence.treated]).mean().unstack()
    )
    np.testing.assert_allclose(excess[True], effects.theta[excess.index], atol=0.15)
    np.testing.assert_allclose(excess[False], 0, atol=0.05)
    assert evidence.query("not treated")[["rating", "expected"]].corr().iloc[0, 1] > 0.6


def test_evidence_can_be_left_out():
    assert run_audit(get_ratings(), evidence="none").tables.keys() == {"effects", "impact"}


def test_fair_means_are_nearer_the_means_without_bias():
    design = Marketplace(5, 90_000, 900, 300, biased=0.2, effect=-1.0)
    table = design.world().ratings.assign(fair=replace(design, effect=0).world().ratings.rating)
    table["owner"] = table.item // 10
    audit = run_audit(table, cluster="owner", parallelism=3)
    for key_column, table_name in (("item", "impact"), ("owner", "owner_impact")):
        impact = audit.to_pandas(table_name).astype({key_column: int}).set_index(key_column).sort_index()
        truth = table.groupby(key_column).agg(
            n=("fair", "size"), mean=("rating", "mean"), fair=("fair", "mean")
        )
        np.testing.assert_allclose(impact[["n", "mean_rating"]], truth[["n", "mean"]])
        assert (impact["rank"] == truth["mean"].rank(method="min", ascending=False)).all()
        assert (impact.fair_rank == impact.fair_mean.round(8).rank(method="min", ascending=False)).all()
        error = impact.fair_mean - truth.fair
        assert np.square(error).mean() < 0.5**2 * np.square(truth["mean"] - truth.fair).mean()
        absolute_z = (error.abs() / impact.shift_se)[impact.n_treated > 0]
        assert ((absolute_z < 1.96).mean() > 0.88, absolute_z.mean() > 0.3) == (True, True)
    cost = (table.rating - table.fair)[table.treated == 1].mean()
    assert audit.summary.cost.low < cost < audit.summary.cost.high < 0


def test_with_nobody_biased_the_shifts_are_near_zero():
    impact = run_audit(Marketplace(5, 60_000, 600, 300, biased=0).world().ratings).to_pandas("impact")
    assert (impact.fair_mean - impact.mean_rating).abs().max() < 0.04


def test_an_undecided_zero_gives_no_fair_mean(two_bloc_audit):
    audit, impact = two_bloc_audit, two_bloc_audit.to_pandas("impact")
    assert (audit.summary.zero, audit.summary.cost, len(impact)) == ("undecided", None, 400)
    assert impact[["fair_mean", "shift_se", "fair_rank"]].isna().all(axis=None)
