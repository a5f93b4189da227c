"""The order of runs, stray dates, and whether two runs ask the same question."""

from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from monitoring import looks
from storage.samples import START

from hcf_spark import EvaluatorBias, read_audit
from hcf_spark.audit import Audit, open_store, read_case_list
from hcf_spark.config import ESTIMAND_SETTINGS, Settings
from hcf_spark.monitoring.comparability import find_incompatibility
from hcf_spark.monitoring.series import group_into_series
from hcf_spark.stats.time_span import find_time_span, summarize_days
from hcf_spark.storage.order import sort_runs
from hcf_spark.storage.records import StoredRun

DAY = 86_400
FIRST_DAY = datetime(2025, 1, 6, tzinfo=UTC)


def simulate_ratings(week):
    """Return a week's ratings. Evaluators 0 to 2 are biased in weeks 1 and 2 only."""
    rng = np.random.default_rng(week)
    ratings = pd.DataFrame(np.argwhere(rng.random((30, 200)) < 0.7), columns=["evaluator", "item"])
    treated, is_biased = ratings["item"] % 2, (ratings.evaluator < 3) & (week in (1, 2))
    return ratings.assign(
        item=ratings["item"] + 200 * week,
        treated=treated,
        rating=rng.normal(5 + rng.normal(0, 0.5, 200)[ratings["item"]] - 1.5 * treated * is_biased, 0.5),
        rated_at=FIRST_DAY + pd.to_timedelta(7 * week + rng.integers(7, size=len(ratings)), "D"),
    )


def audit_week(week, stray_days=()):
    ratings = simulate_ratings(week)
    ratings.loc[ratings.index < len(stray_days), "rated_at"] += pd.to_timedelta(list(stray_days), "D")
    estimator = EvaluatorBias(
        time="rated_at", period="week", rank=2, margin=0.7, item_factors="project", evidence="none"
    )
    return estimator.fit(ratings, run_id=f"week-{week}")


def write_effects(output, audit, **changes):
    run = replace(audit.run, finished_at=datetime.now(UTC), **changes)
    Audit.from_results(run, {"effects": audit.tables["effects"]}).write(output)


def describe_history(output):
    latest = read_audit(output)
    columns = ["evaluator", "change", "beyond_noise"]
    return (
        [run.run_id for run in open_store(output).list_runs()],
        latest.run_id,
        read_case_list(output).get_cases().set_index("evaluator").filter(regex="state|run_id|_on").to_dict(),
        [
            audit.compare_runs().select(
                [f"`{name}`" for name in columns], "abs(difference) > 0.7", ["evaluator"]
            )
            for audit in (latest, latest.earlier(), read_audit(output, "week-1"))
        ],
    )


@pytest.fixture(scope="module")
def audits():
    return [audit_week(week) for week in range(4)]


@pytest.fixture(scope="module")
def expected_history(audits, tmp_path_factory):
    output = tmp_path_factory.mktemp("ordered")
    for audit in audits:
        write_effects(output, audit)
    history = describe_history(output)
    assert history[2]["opened_on"] == dict.fromkeys("012", date(2025, 1, 19))
    assert history[2]["cleared_on"] == dict.fromkeys("012", date(2025, 2, 2))
    return history


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in (1, 2, 3))]
)
def test_shuffles_retries_replacements_and_stray_dates_change_nothing(
    audits, expected_history, seed, tmp_path
):
    rng = np.random.default_rng(seed)
    write_effects(tmp_path, audits[rng.integers(4)], run_id=f"week-{rng.integers(4)}")  # replaced below
    for week in rng.permutation(4):
        write_effects(tmp_path, audits[week])
    for week in rng.permutation(3)[:2]:
        stray_days = rng.choice([-1, 1], 4) * rng.geometric(1 / 3000, 4) + [30, 30, 300, 13_000]
        write_effects(tmp_path, audit_week(int(week), stray_days))
    assert describe_history(tmp_path) == expected_history


def test_a_retry_without_time_keeps_its_index(audits, tmp_path):
    for week, run_id in [(0, "a"), (1, "b"), (2, "c"), (3, "a"), (1, "b-again")]:
        write_effects(
            tmp_path, audits[week], run_id=run_id, summary=replace(audits[week].summary, time_span=None)
        )
    assert [run.run_id for run in open_store(tmp_path).list_runs()] == ["a", "b", "b-again", "c"]


def test_earlier_ratings_with_other_settings_and_no_time_are_the_latest_run(audits, tmp_path):
    for week, run_id, fdr in [(0, "a", 0.1), (1, "b", 0.1), (0, "stricter", 0.05)]:
        run = audits[week].run
        changes = {"summary": replace(run.summary, time_span=None), "settings": run.settings | {"fdr": fdr}}
        write_effects(tmp_path, audits[week], run_id=run_id, **changes)
    assert read_audit(tmp_path).run_id == "stricter"


@pytest.mark.parametrize("windows", [looks.WEEKLY[:3], looks.GROWING[:3]], ids=["disjoint", "growing"])
@pytest.mark.parametrize("stray_index", range(3))
def test_a_stray_date_in_a_run_of_an_earlier_release_does_not_move_it(windows, stray_index):
    spans = [[FIRST_DAY + timedelta(weeks=week) for week in window] for window in windows]
    spans[stray_index][1] = datetime(2062, 1, 1, tzinfo=UTC)
    stored_runs = [
        StoredRun(
            replace(run, summary=replace(run.summary, time_span=span)), "w", {}, START - timedelta(index)
        )
        for index, (run, span) in enumerate(zip(looks.make_runs(windows), spans, strict=True))
    ]
    assert sort_runs(stored_runs) == stored_runs


def test_a_run_with_another_estimand_is_the_latest_whatever_its_dates(audits):
    other = replace(audits[0].run, settings=audits[0].run.settings | {"controls": ["price"]})
    stored_runs = [
        StoredRun(run, "w", {}, START + timedelta(i)) for i, run in enumerate([audits[3].run, other])
    ]
    assert sort_runs(stored_runs) == stored_runs


def test_stray_dates_are_counted_and_change_neither_span_nor_periods_nor_theta(audits):
    audit = audit_week(1, [13_000, -9_000, 40])
    assert (audit.summary.stray_dates, audits[1].summary.stray_dates) == (3, 0)
    assert audit.summary.time_span == audits[1].summary.time_span
    assert set(audit.to_pandas("period_effects").period) == {date(2025, 1, 13)}
    np.testing.assert_allclose(audit.to_pandas().theta[1:], audits[1].to_pandas().theta[1:], atol=0.01)


@pytest.mark.parametrize(
    "days",
    [np.repeat([0, 200, 365, 560], [5, 500, 500, 5]), np.r_[0, 90, 200, np.arange(250, 3000)], np.zeros(3)],
    ids=["seasons", "slow start", "one day"],
)
def test_ordinary_gaps_are_not_stray(days):
    assert find_time_span(summarize_days(days * 1.0 * DAY)) == (0, days.max() * DAY, 0)


def test_a_tested_evaluator_has_a_sketch_of_their_own_ratings(audits):
    sketches = pd.concat([audit.to_pandas().rating_sketch for audit in audits[:2]])
    assert sketches.str.len().eq(64).all()
    assert sketches.is_unique


def test_every_setting_declares_whether_it_defines_the_estimand():
    for name, field in Settings.model_fields.items():
        assert ("estimand" in field.metadata) != ("procedure" in field.metadata), name


def build_run_pair(first, second):
    runs = looks.make_runs(looks.DISJOINT[:2])
    return [
        replace(run, settings=run.settings | each) for run, each in zip(runs, (first, second), strict=True)
    ]


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (
            {"define": ["old=year<1990", "treated=old"]},
            {"define": ["old=year<2000", "treated=old"]},
            "`define`",
        ),
        ({"define": ["a=x", "b=a", "rating=b"]}, {"define": ["a=-x", "b=a", "rating=b"]}, "`define`"),
        ({"define": ["treated=sex='F'"]}, {"define": ["treated=sex='f'"]}, "`define`"),
        ({}, {"controls": ["price"]}, "`controls`"),
        ({}, {"item_col": "seller"}, "`item_col`"),
        ({}, {"randomized": True}, "`randomized`"),
        ({}, {"strata": "store"}, "`strata`"),
        ({}, {"weight": "visits"}, "`weight`"),
        ({}, {"alternative": "less"}, "`alternative`"),
        ({"rating_labels": {"A": 1}}, {"rating_labels": {"A": 2}}, "`rating_labels`"),
        ({"where": "week = 1 and genre = 'drama'"}, {"where": "week = 2 and genre = 'comedy'"}, "`where`"),
    ],
)
def test_another_question_starts_another_series(first, second, reason):
    runs = build_run_pair(first, second)
    assert reason in find_incompatibility(*runs)
    assert len(group_into_series(runs)) == 2


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"where": "year = 2025"}, {"where": "year = 2026"}),
        ({"where": "kind = 'a'"}, {"where": "(day BETWEEN '2026-01-12' AND current_date()) AND Kind='a'"}),
        (
            {"define": ["new=day>'2026-01-05'"], "where": "new"},
            {"define": ["new=day>'2026-01-12'"], "where": "new"},
        ),
        ({"define": ["a=x>1", "treated=a"]}, {"define": ["unused=y", "b = X > 1", "treated=`b`"]}),
        ({"controls": ["a", "b"]}, {"controls": ["b", "a"], "rank": 3, "fdr": 0.05, "margin": 0.2}),
    ],
)
def test_another_window_or_spelling_is_the_same_question(first, second):
    assert len(group_into_series(build_run_pair(first, second))) == 1


def test_a_setting_that_an_earlier_release_lacked_has_its_default():
    old, new = build_run_pair({}, {})
    settings = {name: value for name, value in old.settings.items() if name not in ESTIMAND_SETTINGS}
    assert find_incompatibility(replace(old, settings=settings), new) is None
