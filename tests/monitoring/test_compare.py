from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from monitoring import looks
from scipy import stats
from storage.samples import build_table

from hcf_spark import schema
from hcf_spark.errors import SettingsError
from hcf_spark.monitoring.compare import RunEffects, compare_groups, compare_runs
from hcf_spark.summary import Reading, Spread

COLUMNS = ("evaluator", "status", "theta", "se", "q_value", "flagged", "trait")


def build_effects(spark, rows):
    return build_table(spark, [dict(zip(COLUMNS, row, strict=True)) for row in rows])


@pytest.mark.parametrize("session", ["driver", pytest.param("spark", marks=pytest.mark.spark)], indirect=True)
def test_crossing_the_threshold_is_told_from_a_change(session):
    earlier = [
        ("crosses", "tested", 0.9, 0.3, 0.11, False),
        ("reforms", "tested", 2.5, 0.3, 0.001, True),
        ("stays", "tested", -1.0, 0.3, 0.01, True),
        ("leaves", "tested", 1.0, 0.3, 0.02, True),
        ("idle", "tested", 1.0, 0.3, 0.03, True),
        ("fair", "tested", 0.0, 0.3, 0.9, False),
    ]
    later = [
        ("crosses", "tested", 1.0, 0.4, 0.09, True),
        ("reforms", "tested", 1.0, 0.4, 0.2, False),
        ("stays", "tested", -1.9, 0.4, 0.01, True),
        ("joins", "tested", 1.0, 0.4, 0.02, True),
        ("idle", "too_few_ratings", None, None, None, None),
        ("fair", "tested", 0.0, 0.4, 0.9, False),
    ]
    first, second = looks.make_runs(looks.DISJOINT[:2])
    second = replace(
        second, summary=replace(second.summary, traits=dict.fromkeys(["treated", "new"], second.summary))
    )
    two_traits = [(*row, trait) for row in later for trait in ("treated", "new")]
    comparison = compare_runs(
        RunEffects(first, build_effects(None, [(*row, None) for row in earlier])),
        RunEffects(second, build_effects(session, two_traits)),
    )
    assert comparison.is_distributed == (session is not None)
    rows = [SimpleNamespace(**row) for row in comparison.select().to_pylist()]
    assert [(r.evaluator, r.change, r.earlier_status, r.later_status, r.beyond_noise) for r in rows] == [
        ("joins", "newly_flagged", "absent", "tested", None),
        ("crosses", "newly_flagged", "tested", "tested", False),
        ("reforms", "no_longer_flagged", "tested", "tested", True),
        ("leaves", "no_longer_flagged", "tested", "absent", None),
        ("idle", "no_longer_flagged", "tested", "too_few_ratings", None),
        ("stays", "still_flagged", "tested", "tested", False),
    ]
    assert (rows[2].difference, rows[2].difference_se) == pytest.approx((-1.5, 0.5), rel=0.005)
    q_values = stats.false_discovery_control(2 * stats.norm.sf([0.2, 3, 1.8, 0]))
    assert [rows[index].difference_q_value for index in (1, 2, 5)] == pytest.approx(
        np.r_[1, q_values[1:3]], rel=0.03
    )


@pytest.mark.parametrize("windows", [[(0, 26), (0, 52)], [(0, 32), (16, 48)]], ids=["growing", "sliding"])
def test_with_shared_ratings_the_errors_are_right_and_few_changes_are_false(session, windows):
    bias = np.zeros((3000, looks.WEEKS))
    bias[:400], bias[400:500, 30:] = -0.6, -1.5
    rows = looks.simulate_estimates(
        np.random.default_rng(0), bias, windows, per_week=6, refit=0, with_sketches=True
    )
    rows = rows.assign(status="tested", q_value=0.5, flagged=abs(rows.theta) > 2.5 * rows.se)
    tables = (build_table(session, group.to_dict("records")) for _, group in rows.groupby("analysis"))
    comparison = compare_runs(*map(RunEffects, looks.make_runs(windows), tables))
    result = comparison.to_arrow().to_pandas().dropna(subset="difference")
    evaluators = result.evaluator.astype(int)
    assert (result.difference / result.difference_se)[evaluators < 400].std() == pytest.approx(1, abs=0.12)
    changed = evaluators[result.beyond_noise.astype(bool)].between(400, 499)
    assert changed.sum() >= 70
    assert changed.mean() >= 0.87


@pytest.mark.parametrize("with_sketches", [True, False])
def test_difference_se_holds_for_evaluators_who_share_fewer_ratings_than_the_table(with_sketches):
    windows, per_week = [(0, 32), (8, 40)], np.full((800, looks.WEEKS), 12.0)
    per_week[:, 8:32] = 0
    rows = looks.simulate_estimates(
        np.random.default_rng(0), 0 * per_week, windows, per_week, refit=0, with_sketches=with_sketches
    ).assign(status="tested", flagged=True)
    tables = (build_table(None, group.to_dict("records")) for _, group in rows.groupby("analysis"))
    result = compare_runs(*map(RunEffects, looks.make_runs(windows), tables)).to_arrow().to_pandas()
    assert (result.difference / result.difference_se).std() == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize(
    ("settings", "summary", "message"),
    [
        ({"treatment_col": "new"}, {}, "one audits treated and the other new"),
        ({"treated_value": "F"}, {}, "`treated_value`"),
        ({"rescale": True}, {}, "`rescale`"),
        ({"define": ["treated=a > 1"]}, {}, "`define`"),
        ({}, {"variables": {"rating": Spread(9, 7, 2.1, 1, 7, 10)}}, "from 1 to 5 in one and from 1 to 10"),
        ({}, {"variables": {"rating": Spread(9, 2.5, 1.04, 0, 3, 4)}}, "from 0 to 4"),
        ({}, {"zero": "reference"}, "zero is `majority` in one and `reference`"),
        ({}, {"reading": Reading(baseline="Drama")}, "baseline"),
    ],
)
def test_runs_of_different_questions_are_refused(settings, summary, message):
    first, second = looks.make_runs(looks.DISJOINT[:2])
    second = replace(second, settings=second.settings | settings, summary=replace(second.summary, **summary))
    with pytest.raises(SettingsError, match=f"cannot be compared: .*{message}"):
        compare_runs(RunEffects(first, None), RunEffects(second, None))


def test_groups_differ_with_an_error_that_leaves_out_their_common_zero(session):
    rows = pd.DataFrame(
        {"group": ["north", "south", "isle"], "theta": [0.3, 0.1, None], "se": 0.1, "evaluators": 12}
    )
    rows = rows.assign(own_se=[0.03, 0.04, 0.0], status=["tested", "tested", "too_few_evaluators"])
    groups = build_table(session, rows.to_dict("records"), schema.GROUP_EFFECTS)
    (run,) = looks.make_runs([(0, 1)])
    (result,) = compare_groups(run, groups, "north", "south").itertuples()
    assert (result.difference, result.se, result.p_value) == pytest.approx((0.2, 0.05, 2 * stats.t.sf(4, 11)))
    in_markets = replace(run, summary=replace(run.summary, small_markets=2))
    assert compare_groups(in_markets, groups, "north", "south").se.item() == pytest.approx(0.1 * 2**0.5)
    with pytest.raises(SettingsError, match="no group 'nrth': the nearest are 'north'"):
        compare_groups(run, groups, "nrth", "south")
    with pytest.raises(SettingsError, match="too_few_evaluators"):
        compare_groups(run, groups, "north", "isle")
