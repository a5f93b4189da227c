from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from hcf_spark import EvaluatorBias
from hcf_spark.results.overall_gap import estimate_overall_gaps
from hcf_spark.studies.check import measure_gap_coverage


def simulate_ratings(seed=0, evaluator_count=60, item_count=240):
    """Evaluators differ in their gap, and items in quality, owner, price and genre."""
    rng = np.random.default_rng(seed)
    evaluator, item = np.nonzero(rng.random((evaluator_count, item_count)) < 0.3)
    treated = (rng.random(item_count // 2) < 0.4)[item // 2].astype(int)
    price, genre = rng.normal(size=item_count)[item] + treated, rng.integers(3, size=item_count)[item]
    quality = rng.normal(0, 0.4, item_count)[item] + rng.normal(0, 0.4, item_count)[item // 2]
    gap = rng.normal(-0.3, 0.4, evaluator_count)[evaluator]
    return pd.DataFrame(
        {
            "evaluator": evaluator,
            "item": item,
            "owner": item // 2,
            "treated": treated,
            "price": price,
            "genre": np.array(list("abc"))[genre],
            "visits": rng.geometric(0.4, len(item)),
            "prompt": rng.integers(40, size=len(item)),
            "rating": rng.normal(3 + quality + gap * treated + 0.3 * price + 0.2 * genre, 0.5),
        }
    )


def build_dataset(table, **settings):
    estimator = EvaluatorBias(**settings)
    with estimator.open_inputs(table) as inputs:
        return inputs.build_dataset(estimator.settings)


def estimate_gap(table, **settings):
    return estimate_overall_gaps(build_dataset(table, **settings))[0]


def simulate_rare_events(rate_ratio):
    table, rng = simulate_ratings(evaluator_count=300), np.random.default_rng(1)
    rate = 0.006 * rng.lognormal(0, 0.5, 240)[table["item"]] * rate_ratio**table.treated
    return table.assign(rating=rng.poisson(rate * table.visits) / table.visits)


@pytest.mark.parametrize(
    ("settings", "regressors", "cluster"),
    [
        ({}, "", "item"),
        ({"controls": ["price", "genre"]}, "+ price + genre", "item"),
        ({"cluster": "owner", "weight": "visits", "parallelism": 3}, "", "owner"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")  # the two-way variances of the fixed effects
def test_gap_and_interval_match_statsmodels_with_two_way_clusters(settings, regressors, cluster):
    table = simulate_ratings()
    model = smf.wls(
        f"rating ~ treated + C(evaluator) {regressors}",
        table,
        weights=table.get(settings.get("weight"), np.ones(len(table))),
    )
    groups = table[["evaluator", cluster]].to_numpy()
    expected = model.fit(cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False})
    gap = estimate_gap(table, **settings).gap
    assert gap.estimate == pytest.approx(expected.params.treated, rel=1e-5)
    # The leverage correction and Student's t widen the interval slightly.
    assert 1 < (gap.high - gap.estimate) / (1.96 * expected.bse.treated) < 1.04


def test_strata_are_fixed_effects_within_evaluator():
    table = simulate_ratings()
    columns = table[["rating", "treated"]]
    within = columns - columns.groupby([table.evaluator, table.prompt]).transform("mean")
    gap = estimate_gap(table, strata="prompt").gap
    assert gap.estimate == pytest.approx(smf.ols("rating ~ treated - 1", within).fit().params.treated)
    assert astuple(estimate_gap(table, strata="prompt", parallelism=3).gap) == pytest.approx(astuple(gap))


def test_with_few_evaluators_the_interval_is_clustered_by_stratum_alone():
    rng, job = np.random.default_rng(0), np.arange(2400) // 4
    table = pd.DataFrame(
        {"evaluator": job % 6, "item": np.arange(2400), "job": job, "treated": np.arange(2400) % 2}
    )
    table["rating"] = rng.normal(rng.normal(size=600)[job] + table.treated * rng.normal(table.evaluator, 2))
    columns = table[["rating", "treated"]]
    within = columns - columns.groupby(job).transform("mean")
    expected = smf.ols("rating ~ treated - 1", within).fit(
        cov_type="cluster", cov_kwds={"groups": job}, use_t=True
    )
    gap = estimate_gap(table, strata="job", randomized=True).gap
    assert (gap.low, gap.high) == pytest.approx(tuple(expected.conf_int().loc["treated"]), abs=1e-3)


@pytest.mark.parametrize("table", [simulate_ratings(), simulate_rare_events(1)], ids=["normal", "rare"])
def test_interval_covers_zero_under_a_shuffled_trait(table):
    assert 0.92 <= measure_gap_coverage(build_dataset(table), range(150)).estimate <= 0.99


def test_miscoded_evaluators_are_left_out_and_counted():
    table = simulate_ratings()
    is_miscoded = table.evaluator < 3
    overall = estimate_gap(table.assign(rating=table.rating.mask(is_miscoded, 20 * table.rating)))
    assert overall.off_scale_count == 3
    assert astuple(overall.gap) == pytest.approx(astuple(estimate_gap(table[~is_miscoded]).gap))


def test_a_control_that_copies_the_trait_leaves_no_gap():
    table = simulate_ratings()
    assert estimate_gap(table.assign(badge=2.5 * table.treated), controls=["badge"]).gap is None


def test_weighted_rates_include_evaluators_without_events():
    table = simulate_rare_events(2)
    summary = EvaluatorBias(weight="visits", item_factors="project", rank=2).fit(table).summary
    assert summary.statuses["constant_ratings"] > 20
    totals = table[["rating", "treated"]].mul(table.visits, axis=0).assign(visits=table.visits)
    sums = totals.groupby(table.evaluator).transform("sum")
    within = table[["rating", "treated"]] - sums.div(sums.visits, axis=0)
    expected = smf.wls("rating ~ treated - 1", within, weights=table.visits).fit().params.treated
    control = totals[table.treated == 0].sum()
    assert summary.shared_gap.estimate == pytest.approx(expected)
    assert summary.relative_effect.estimate == pytest.approx(expected * control.visits / control.rating)
    assert 0 < summary.relative_effect.low < 1 < summary.relative_effect.high
    assert summary.decisions_affected.estimate == pytest.approx(expected * totals.treated.sum())
