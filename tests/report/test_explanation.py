"""The explanation of one evaluator."""

import re
from datetime import date

import pandas as pd
import pytest

from hcf_spark import schema
from hcf_spark.errors import SettingsError
from hcf_spark.report import charts, plots
from hcf_spark.report.explanation import Explanation, explain_evaluator
from hcf_spark.summary import Diagnostics, Market
from report import fakes

ROWS = fakes.make_effects(40, names=["ana"])
RUN = fakes.make_run(ROWS)
ANA = ROWS[:1].assign(theta=-1.0, ci_low=-1.3, ci_high=-0.7, se=0.15, raw_theta=-1.25, naive_theta=-1.75)


def format_explanation(rows=ANA, run=RUN, **tables):
    return " ".join(str(Explanation(run, "ana", rows, **tables)).split())


def test_the_finding_and_the_parts_of_the_naive_gap():
    text = format_explanation(ANA.assign(q_value=0.04, taste_gap=-0.4, mostly_taste=True))
    assert (
        "rates treated items 1.00 lower than most peers of the same taste do (95% interval -1.30 to -0.70)"
        in text
    )
    assert "about 4% are mistaken" in text
    assert "control rating -1.75 Explained by which items they rated -0.50 Explained" in text
    assert "own taste -0.40 Shared with their peers +0.15 What remains: the bias (theta) -1.00" in text
    pair_level = format_explanation(ANA.assign(taste_gap=-0.4), fakes.make_run(ROWS, zero="same_items"))
    assert "they rated -0.35 Explained by their own taste -0.40 What remains" in pair_level
    assert "bias that follows taste" in text


def test_subtotals_of_the_top_ratings_and_the_top_owner():
    ratings = pd.DataFrame(
        {
            "item": ["`a`", "b", "c", "d", "e", "f"],
            "owner": ["x", "y", "y", "y", "z", "z"],
            "contribution": [-0.4, -0.3, -0.2, -0.15, -0.45, 0.5],
        }
    ).assign(rating=2.0, expected=3.5, treated=True, evaluator="ana", trait="treated")
    text = format_explanation(evidence=fakes.conform_to_schema(ratings, schema.EVIDENCE))
    assert "The 3 largest make -1.15, and the rest +0.15." in text
    assert "y weighs most, with 3 ratings. These make -0.65 (65% of it), and the rest -0.35." in text
    assert "Part e z Treated 2 3.50 -0.45 `a` x Treated" in text


@pytest.mark.parametrize(
    ("changes", "summary", "expected"),
    [
        ({}, {}, "Run the audit again with `--evidence flagged`"),
        ({"flagged": False, "q_value": 0.5}, {}, "Run the audit again with `--evidence all`"),
        ({"flagged": False, "q_value": 0.5, "detectable_effect": 1.5}, {}, "a bias of 1.50 would be flagged"),
        (
            {"flagged": False, "market": 2},
            {"markets": (Market(9, "a", "majority", None), Market(9, "b", "undecided", None))},
            "two large blocs",
        ),
        ({}, {"method": "paper", "zero": "as_published"}, "Method `paper` has no evidence to give"),
        ({"changed_at": pd.Timestamp("2026-06-10", tz="UTC")}, {}, "most likely around 2026-06-10"),
        (
            {"flagged": False, "q_value": 0.5, "conclusion": "cleared"},
            {"margin": 0.3},
            "a bias beyond ±0.30 is ruled out. That is measured from peers",
        ),
        (
            {"flagged": False, "q_value": 0.5, "conclusion": "inconclusive", "ratings_needed": 1200},
            {"margin": 0.3},
            "About 1,200 further ratings would decide",
        ),
        ({"flagged": False, "q_value": 0.5, "conclusion": "inconclusive"}, {}, "alone would not decide"),
        ({}, {"margin": 2.0}, "The bias is small"),
        (
            {},
            {"zero": "same_items", "diagnostics": Diagnostics(1, 1, 1, paired=True)},
            "nothing but the trait",
        ),
        ({}, {"zero": "randomized"}, "only if the trait was in fact assigned at random"),
        (
            {"robustness_value_alpha": 0.12, "held_out_r2": 0.4},
            {},
            "At 12%, the finding would no longer be significant. For comparison, all that the audit did adjust "
            "for explains 40% of their ratings and 20% of the trait",
        ),
        ({"agreement": 0.61, "noise_sd": 0.8, "severity": -0.2}, {}, "Agreement 0.61"),
        ({"change_q_value": 0.8}, {}, "No change in their bias was found"),
    ],
)
def test_each_situation_has_its_own_message(changes, summary, expected):
    assert expected in format_explanation(ANA.assign(**changes), fakes.make_run(ROWS, **summary))


def test_the_page_names_nobody_else(tmp_path):
    markets = (Market(36, "SECRET", "majority", None),)
    run = fakes.make_run(ROWS, settings={"where": "who != 'SECRET'"}, markets=markets)
    copy = ROWS[-1:].assign(status="copy", copy_of="SECRET", ring="SECRET")
    Explanation(run, "ana", copy).to_html(tmp_path / "ana.html")
    page = (tmp_path / "ana.html").read_text(encoding="utf-8")
    assert "repeat those of another account" in page
    assert "SECRET" not in page


def test_each_trait_has_its_own_finding_and_ratings():
    rows = pd.concat([ANA.assign(trait="new"), ANA.assign(trait="home", flagged=False, q_value=0.5)])
    first, second = format_explanation(rows, evidence=fakes.make_evidence(rows[:1])).split("Evaluator ana")[
        1:
    ]
    assert "`new` is true" in first and "ratings that matter most" in first
    assert "`home` is true" in second and "did not store their ratings" in second


def test_markers_and_ticks_share_one_scale():
    axis = charts.fit_axis("", [0.12, 0.48])
    assert list(axis.choose_ticks().values()) == ["0.2", "0.3", "0.4"]
    assert list(axis.to_pixels(list(axis.choose_ticks()), 270, 30).round()) == [211, 150, 89]
    ratings = pd.DataFrame({"expected": [0.0, 10.0], "rating": [0.0, 10.0], "treated": [False, True]})
    svg = plots.plot_ratings(ratings.to_records(), {True: "Treated", False: "Control"})
    assert 'd="M448 ' in svg  # 5% inside the right edge, at 466
    assert '<text x="448" y="284">10<' in svg


def test_a_period_is_drawn_at_its_midpoint_so_that_it_can_follow_the_change_line():
    rows = ANA.assign(changed_at=pd.Timestamp("2025-06-03", tz="UTC"))
    run = fakes.make_run(ROWS, settings={"time": "day", "period": "month"})
    html = Explanation(run, "ana", rows, period_effects=fakes.make_periods(rows))._repr_html_()
    plot = html.split('role="img"')[1]
    markers = [int(x) for x in re.findall(r"M(\d+) \d+h\.1", plot)]
    line = float(re.search(r'd="M([\d.]+)[^>]*dasharray', plot)[1])
    assert markers[4] < line < markers[5]


def test_a_case_gives_its_state_dates_scale_and_run():
    cases = fakes.make_cases(["ana"], ["cleared"]).assign(
        opened_on=date(2026, 1, 5), cleared_on=date(2026, 2, 9)
    )
    span = pd.Timestamp("2026-01-01"), pd.Timestamp("2026-03-01")
    text = format_explanation(run=fakes.make_run(ROWS, time_span=span), cases=cases)
    assert "cleared on 2026-02-09 (run march). It had opened on 2026-01-05 (run february)" in text
    assert "run march" in text[:30]
    assert "no standing case" in format_explanation(cases=cases[:0])
    assert "no standing case" not in format_explanation()
    assert "units of `rating` (1 to 5). The ratings date from 2026-01-01 to 2026-03-01" in text


def test_the_page_lists_every_rating_with_its_label(tmp_path):
    rows = ANA.assign(n=700, n_treated=200)
    evidence = fakes.make_evidence(rows).assign(item_label=lambda rows: "<i>" + rows.item)
    run = fakes.make_run(ROWS, trait_label="`films` {by} <b>women")
    Explanation(run, "ana", rows, evidence).to_html(tmp_path / "ana.html")
    html = (tmp_path / "ana.html").read_text(encoding="utf-8")
    listed = fakes.parse_list(html, "ratings-0")
    assert sorted(listed.item_label) == sorted(evidence.item_label)
    assert listed.contribution.sum() == pytest.approx(-1, abs=0.001)
    assert "rates `films` {by} &lt;b&gt;women 1.00 lower" in html
    assert not re.search("<i>|<b>|treated items", html)


def test_only_the_requested_evaluators_rows_are_collected():
    name = "o'brien {rows} `x`"
    rows = fakes.make_effects(20, names=["ana", name])
    tables = fakes.make_tables(
        effects=rows, evidence=fakes.make_evidence(rows[:3]), period_effects=fakes.make_periods(rows[:3])
    )
    explanation = explain_evaluator(fakes.make_run(rows), tables, name)
    assert list(explanation.effects.evaluator) == [name]
    assert list(explanation.evidence.evaluator) == [name] * rows.n[1]
    assert list(explanation.period_effects.evaluator) == [name] * 12
    assert "2025-12-01" in str(explanation)
    assert explanation._repr_html_().count('role="img"') == 2


@pytest.mark.parametrize(
    ("query", "expected"),
    [("muller, jose", "José Müller"), ("07", "007"), ("' OR {rows} o'brien", "o'brien")],
)
def test_an_unknown_id_lists_the_nearest_ids(query, expected):
    rows = fakes.make_effects(60, names=["José Müller", "007", "o'brien"])
    with pytest.raises(SettingsError) as error:
        explain_evaluator(fakes.make_run(rows), fakes.make_tables(effects=rows), query)
    assert f"no evaluator {query!r}: the nearest ids are {expected!r}, " in str(error.value)
