"""The standing list, on estimates with known truth."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from monitoring import looks
from scipy import stats

from hcf_spark.monitoring.cases import count_ever_tested, decide_cases, select_candidates
from hcf_spark.monitoring.series import build_window_sequences, group_into_series
from hcf_spark.summary import Spread

# Windows, and a typical evaluator's ratings in a week.
SCHEDULES = {
    "growing": (looks.GROWING, 2.3),
    "sliding": (looks.SLIDING, 5),
    "disjoint": (looks.DISJOINT, 2.3),
    "weekly": (looks.WEEKLY, 40),
}


def compute_cases(rows, runs):
    return decide_cases(rows, runs, count_ever_tested(rows, runs))


def simulate_cases(schedule, seed, bias, **noise):
    windows, per_week = SCHEDULES[schedule]
    result = compute_cases(
        looks.simulate_estimates(np.random.default_rng(seed), bias, windows, per_week, **noise),
        looks.make_runs(windows),
    )
    return result.set_index(result.evaluator.astype(int))


def with_summary(run, **changes):
    return replace(run, summary=replace(run.summary, **changes))


def build_history(*thetas, se=0.1, dof=np.inf, others=50):
    """Return one evaluator's estimates, None where untested, among others whose estimates are zero."""
    errors = np.broadcast_to(se, len(thetas))
    rows = [
        (name, analysis, 0.0, errors[analysis])
        for analysis in range(len(thetas))
        for name in map(str, range(others))
    ]
    rows += [
        ("x", analysis, theta, errors[analysis]) for analysis, theta in enumerate(thetas) if theta is not None
    ]
    table = pd.DataFrame(rows, columns=["evaluator", "analysis", "theta", "se"])
    return table.assign(
        trait="treated", n=4 / table.se**2, ci_high=table.theta + stats.t.isf(0.025, dof) * table.se
    )


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_few_cases_are_false_and_most_of_what_one_audit_finds_is_found(schedule):
    false = true = once = 0
    for seed in range(3):
        rng = np.random.default_rng([seed, 1])
        bias = looks.simulate_bias(rng, 1000)
        is_biased = bias.any(1)
        opened = is_biased[simulate_cases(schedule, seed, bias).index]
        year = looks.simulate_estimates(rng, bias, [(0, looks.WEEKS)], SCHEDULES[schedule][1])
        q_values = stats.false_discovery_control(2 * stats.norm.sf(abs(year.theta / year.se)))
        false, true = false + (~opened).sum(), true + opened.sum()
        once += is_biased[year.evaluator[q_values <= 0.1].astype(int)].sum()
    assert false <= 0.1 * (false + true)
    assert true >= (0.75 if schedule == "growing" else 0.5) * once


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_with_nobody_biased_few_years_open_any_case(schedule):
    fair = np.zeros((100, looks.WEEKS))
    assert sum(len(simulate_cases(schedule, seed, fair)) > 0 for seed in range(12)) <= 3


def test_each_cohort_raises_the_threshold_for_a_first_case():
    rows, runs = build_history(None, None, None, 0.42), looks.make_runs(looks.DISJOINT)
    joined = pd.to_numeric(rows.evaluator, errors="coerce").fillna(0) < 2 * 3.0**rows.analysis
    assert len(compute_cases(rows, runs)) == 1
    assert compute_cases(rows[joined], runs).empty


def test_a_persistent_error_does_not_add_up_to_a_case():
    fair = np.zeros((300, looks.WEEKS))
    assert sum(len(simulate_cases("weekly", seed, fair, persistent_sd=0.06)) for seed in range(3)) <= 1


@pytest.mark.parametrize(("schedule", "per_week"), [("growing", 30), ("sliding", 30), ("weekly", 100)])
def test_those_who_reform_are_cleared_and_those_who_go_on_are_not(schedule, per_week, monkeypatch):
    monkeypatch.setitem(SCHEDULES, schedule, (SCHEDULES[schedule][0], per_week))
    bias = np.zeros((500, looks.WEEKS))
    bias[:30, :16] = bias[30:60] = -0.8
    result = simulate_cases(schedule, 0, bias)
    cleared = result.index[result.state == "cleared"]
    assert cleared.isin(range(30)).sum() >= 24
    assert not cleared.isin(range(30, 60)).any()
    assert result.index.isin(range(30, 60)).sum() == 30


@pytest.mark.parametrize("later", [None, 0.0])
def test_a_missing_flag_clears_nobody(later):
    rows = build_history(-1.0, later, se=[0.1, 0.5])
    assert list(compute_cases(rows, looks.make_runs(looks.DISJOINT[:2])).state) == ["open"]


def test_a_cleared_case_opens_again_only_on_new_evidence():
    def get_case(*thetas):
        (case,) = compute_cases(
            build_history(*thetas), looks.make_runs(looks.DISJOINT[: len(thetas)])
        ).itertuples()
        return case.state, case.opened_run_id, case.cleared_run_id

    assert get_case(-3.0, 0.0, 0.0) == ("cleared", "week-13", "week-26")
    assert get_case(-3.0, 0.0, 0.0, -1.0) == ("open", "week-52", None)


def test_separate_windows_add_up_and_overlapping_ones_do_not():
    rows = build_history(*[0.3] * 4)
    assert len(compute_cases(rows, looks.make_runs(looks.DISJOINT))) == 1
    assert compute_cases(rows, looks.make_runs(looks.SLIDING[:4])).empty
    assert compute_cases(rows, looks.make_runs(looks.GROWING[:4])).empty
    assert compute_cases(
        rows, [with_summary(run, rating_sketch=None) for run in looks.make_runs(looks.DISJOINT)]
    ).empty


def test_min_effect_and_few_degrees_of_freedom_raise_the_threshold():
    (run,) = looks.make_runs([(0, 1)])
    assert len(compute_cases(build_history(0.6), [run])) == 1
    assert compute_cases(build_history(0.6), [with_summary(run, min_effect=0.4)]).empty
    assert compute_cases(build_history(0.6, dof=5), [run]).empty


def test_window_sequences_contain_no_rating_twice_and_share_one_error_rate():
    windows = [(0, 4), (0, 8), (4, 12), (8, 12), (8, 16), (0, 20), (20, 21)]
    sequences = build_window_sequences([run.summary for run in looks.make_runs(windows)])
    for sequence in sequences:
        weeks = [week for analyses in sequence.windows for week in range(*windows[analyses[-1]])]
        assert len(weeks) == len(set(weeks))
    assert sequences[0].windows == [[0, 1], [3, 4], [6]]
    weekly = build_window_sequences([run.summary for run in looks.make_runs(looks.WEEKLY)])
    assert 0.95 < sum(sequence.weight for sequence in weekly) < 1
    assert sum(len(sequence.analyses) for sequence in weekly) <= 7 * looks.WEEKS  # linear in the run count
    for seed in range(5):  # the sketches' noise must not break a year of growth
        assert len(build_window_sequences([run.summary for run in looks.make_runs(looks.GROWING, seed)])) == 1


def test_selecting_candidates_changes_no_case():
    rng, runs = np.random.default_rng(0), looks.make_runs(looks.DISJOINT)
    rows = looks.simulate_estimates(rng, looks.simulate_bias(rng), looks.DISJOINT)
    candidates = select_candidates(rows, runs, build_window_sequences([run.summary for run in runs]))
    assert len(candidates) < len(rows) / 5
    pd.testing.assert_frame_equal(
        decide_cases(candidates, runs, count_ever_tested(rows, runs)), compute_cases(rows, runs)
    )


def test_a_run_on_the_same_ratings_is_no_new_look_and_other_questions_are_kept_apart():
    first, second, third = looks.make_runs(looks.DISJOINT[:3])

    def rerun(run, name, **settings):
        return replace(
            run, run_id=name, finished_at=third.finished_at + timedelta(1), settings=run.settings | settings
        )

    runs = [
        first,
        second,
        rerun(first, "retry", seed=1),
        rerun(third, "trait", treatment_col="new"),
        rerun(third, "adjusted", treatment_col=["treated", "new"]),
        with_summary(rerun(third, "scale"), variables={"rating": Spread(9, 60, 21, 0, 60, 100)}),
        with_summary(rerun(third, "paper"), method="paper"),
    ]
    result = [[run.run_id for run in series] for series in group_into_series(runs)]
    assert result == [["week-13", "week-26"], ["trait"], ["adjusted"], ["scale"]]


def test_a_bias_that_starts_late_is_not_diluted_by_earlier_ratings():
    runs, se = looks.make_runs([(0, 1), (0, 2), (0, 4), (0, 8)]), 0.1 / np.sqrt([1, 2, 4, 8])
    (case,) = compute_cases(build_history(0, 0, 0, 0.125, se=se), runs).itertuples()
    assert case.opened_theta == pytest.approx(0.25, rel=0.01)
    assert compute_cases(build_history(*[0.125] * 4, se=se), runs).empty


@pytest.mark.parametrize(("alternative", "sign"), [("less", -1), ("greater", 1)])
def test_a_one_sided_series_opens_cases_in_its_direction_only(alternative, sign):
    runs = [
        with_summary(run, alternative=alternative, zero="randomized") for run in looks.make_runs([(0, 1)])
    ]
    assert len(compute_cases(build_history(sign), runs)) == 1
    assert compute_cases(build_history(-sign), runs).empty


@pytest.mark.parametrize(
    ("summary", "small", "state"),
    [({"margin": 0.2}, 0.2, "open"), ({"margin": 0.4}, 0.4, "cleared"), ({}, 0.52, "cleared")],
)
def test_a_case_is_cleared_within_the_margin_and_stays_cleared(summary, small, state):
    runs = [with_summary(run, **summary) for run in looks.make_runs(looks.DISJOINT[:3])]
    (case,) = compute_cases(build_history(1.0, 0.25, 0.25, se=0.03), runs).itertuples()
    assert (case.state, case.small, case.opened_run_id) == (state, small, "week-13")
