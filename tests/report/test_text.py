import re
from dataclasses import replace
from datetime import datetime
from typing import get_args

import pytest

from hcf_spark.report.text import findings, inputs, numbers
from hcf_spark.schema import SetAside, Status
from hcf_spark.summary import (
    Bloc,
    Diagnostics,
    Estimates,
    Interval,
    Market,
    RaterQuality,
    Reading,
    Ring,
    UnusualEvaluator,
    Zero,
)
from report import fakes

ROWS = fakes.make_effects()
NO_FLAGS = Estimates(270, 0.0, 0.1, -0.3, 0.0, 0.3, 0, 0)
CONCLUSIONS = {"flagged": 20, "cleared": 100, "inconclusive": 150}


def make_summary(**changes):
    return fakes.make_run(ROWS, **changes).summary


def format_summary(**changes):
    return " ".join(str(make_summary(**changes)).split())


def test_the_summary_counts_flags_each_way_false_flags_and_naive_accusations():
    text = format_summary(
        theta=Estimates(270, 0.0, 0.1, -1, 0, 1, 30, 12), naive=Estimates(270, 0.0, 0.1, -1, 0, 1, 70, 7)
    )
    assert text.startswith("42 of 270 tested evaluators are flagged.")
    assert "30 for rating treated items higher, 12 lower" in text
    assert "about 4.2 here" in text
    assert "would accuse 77" in text
    assert "270 of 300 evaluators (90%)" in text
    assert "Overall gap: -0.15 (95% interval -0.17 to -0.13)" in text


def test_no_flags_never_reads_as_no_bias():
    assert 'does not mean "there is no bias": a bias that all share' in format_summary(theta=NO_FLAGS)
    assert 'no bias": a bias too small' in format_summary(
        theta=NO_FLAGS, trait_level="pair", zero="same_items"
    )


def test_each_zero_has_a_meaning_of_its_own():
    meanings = {
        findings.build_meaning_section(make_summary(zero=zero)).paragraphs[0] for zero in get_args(Zero)
    }
    assert len(meanings) == len(get_args(Zero))


def test_two_blocs_are_described_and_explain_why_nobody_is_flagged():
    text = format_summary(zero="undecided", theta=NO_FLAGS, blocs=(Bloc(0.52, 0.0), Bloc(0.46, -0.5)))
    assert "Either could be the biased one" in text
    assert "52% of evaluators at theta 0.000, and 46% of evaluators at theta -0.500" in text


def test_the_published_method_warns_first_and_promises_no_false_flag_rate():
    published = make_summary(method="paper", zero="as_published")
    assert "not calibrated" in str(published).splitlines()[1]
    assert "up to 10%" not in format_summary(method="paper", zero="as_published")


def test_groups_alone_are_described():
    text = format_summary(theta=None, naive=None, groups=Estimates(20, 0.0, 0.1, -0.3, 0.0, 0.3, 2, 0))
    assert text.startswith("No evaluator could be tested alone. Groups flagged, of 20 tested: 2")


def test_every_status_and_reason_has_a_meaning():
    summary = make_summary(statuses=dict.fromkeys(Status, 1), set_aside=dict.fromkeys(SetAside, 1))
    rows = [
        *inputs.build_untested_section(summary).table.rows,
        *inputs.build_set_aside_section(summary).table.rows,
    ]
    assert len(rows) == len(Status) - 1 + len(SetAside)
    assert all(meaning for _, _, meaning in rows)


def test_poor_diagnostics_come_with_remedies():
    poor = Diagnostics(3, 0.6, 0.0, overlap=0.05, held_out_r2=0.0)
    assert "peers in the same block" in format_summary(diagnostics=poor)
    assert format_summary(diagnostics=poor).count("Low.") == 2
    assert "Low." not in format_summary()


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"engine": "driver"}, "Engine `driver`"),
        (
            {"reading": Reading((1, 5), {"999": 1, "-9": 12})},
            "1 to 5. Far outside it: 999 (1 row), -9 (12 rows)",
        ),
        ({"reading": Reading(baseline="`Drama`")}, "the baseline level, `Drama`."),
        ({"diagnostics": Diagnostics(1, 1, 0, mixed_items=17)}, "Mixed items 17"),
        ({"diagnostics": Diagnostics(1, 1, 0, unclear_groups=3)}, "Unclear groups 3"),
        ({"diagnostics": Diagnostics(1, 1, 0, log_scale=True)}, "Noise grows with the level"),
        ({"mostly_taste": 4}, "For 4 evaluators, their own taste"),
        (
            {"cost": Interval(-0.07, -0.08, -0.06)},
            "cost treated items: it changed their average rating by -0.07",
        ),
        ({"cost": Interval(0.07, 0.06, 0.08)}, "favoured treated items"),
        ({"cost": Interval(-0.01, -0.03, 0.01)}, "no clear net cost"),
        ({"changed": 5}, "changed over time for 5 evaluators"),
        ({"changed": 0}, "Nobody's bias was found to change"),
        ({"time_span": (datetime(2026, 1, 2), datetime(2026, 3, 4))}, "from 2026-01-02 to 2026-03-04"),
        ({"time_span": (datetime(2026, 1, 2),) * 2, "stray_dates": 2}, "apart from 2 stray dates"),
        ({"conclusions": CONCLUSIONS, "margin": 0.3}, "Cleared, within ±0.30: 100. Inconclusive: 150."),
        ({"conclusions": CONCLUSIONS, "margin": 0.3}, "a bias that they share is not ruled out"),
        ({"alternative": "less"}, "Only rating treated items lower was tested"),
        ({"zero": "randomized"}, "so it is the trait's effect"),
        ({"zero": "same_items", "diagnostics": Diagnostics(1, 1, 1, paired=True)}, "a paired design"),
        ({"rank": 0}, "without item factors"),
        ({"typical_flagged_bias": 0.12}, "as large as the typical flagged bias (0.12). Flags and cost"),
        ({"theta": NO_FLAGS, "margin": 0.1}, '"no net cost" does not mean "no discrimination"'),
        ({"relative_effect": Interval(-0.33, -0.5, -0.16)}, "-33% of the control rate"),
        ({"decisions_affected": Interval(-78, -116, -40)}, "78 fewer positive decisions"),
        ({"rater_quality": RaterQuality(ring_count=1, rings=(Ring(5, ("a", "b")),))}, "a, b and 3 more"),
        (
            {"rater_quality": RaterQuality(1, (UnusualEvaluator("x", "reversed", -0.6, 1.5, 0.1),))},
            "x Rates in reverse -0.60 1.5 +0.1",
        ),
        ({"reading": Reading(skipped_columns=("Median", "Rank"))}, "not read as ratings: Median, Rank"),
        ({"reading": Reading(error_ids={"#NAME?": 2})}, "missing ids: #NAME? (2 rows)"),
        (
            {"reading": Reading(possible_code=0, possible_code_count=21, possible_code_evaluators={"a": 12})},
            "0, was used as a real rating 21 times, most often by a (12 ratings)",
        ),
        ({"diagnostics": Diagnostics(1, 1, 0, off_scale_evaluators=4)}, "On another scale 4"),
        ({"small_markets": 40}, "40 small markets"),
    ],
)
def test_a_finding_is_printed_only_where_the_run_has_it(changes, expected):
    assert expected in format_summary(**changes)
    assert expected not in format_summary()


def test_an_overall_gap_below_the_flagged_bias_is_not_called_as_large():
    assert "as large as" not in format_summary(typical_flagged_bias=0.5)


def test_the_trait_label_replaces_treated_items_and_stays_text():
    summary = make_summary(trait_label="{new} <b>`films`\x1b", cost=Interval(-0.07, -0.08, -0.06))
    assert "Bias cost {new} <b>`films`\\x1b:" in str(summary)
    assert "treated items" not in " ".join(str(summary).split())
    assert "<b>" not in summary._repr_html_()


def test_an_undecided_market_silences_itself_alone():
    markets = Market(200, "\x1b[2J", "undecided", None), Market(70, "b", "majority", Interval(0.3, 0.2, 0.4))
    text = format_summary(zero="undecided", markets=markets)
    assert "In 1 market, the evaluators fall into two large blocs" in text
    assert "so nobody is flagged" not in text
    assert "1 \\x1b[2J undecided 200 – 2 b majority 70 +0.300" in text


def test_each_trait_has_its_own_counts_cost_and_zero():
    new = make_summary(theta=Estimates(270, 0.0, 0.1, -1, 0, 1, 3, 12), cost=Interval(-0.07, -0.08, -0.06))
    traits = {"new": new, "home": make_summary(theta=NO_FLAGS, trait_level="pair", zero="same_items")}
    text = format_summary(theta=Estimates(540, 0.0, 0.1, -1, 0, 1, 3, 12), traits=traits)
    assert text.startswith("15 of 540 tests of evaluators on 2 traits are flagged.")
    assert "new: Bias cost treated items" in text
    assert "home: The trait belongs to the evaluator-item pair" in text
    assert re.search(r"new item majority 270 \d+% 3 12 home pair same_items 270 \d+% 0 0", text)


def test_the_fullest_summary_and_a_check_fit_a_terminal():
    longest = make_summary(
        statuses=dict.fromkeys(Status, 10**7),
        set_aside=dict.fromkeys(SetAside, 10**9),
        groups=NO_FLAGS,
        average_effect=Interval(3.4, 3.1, 3.7),
    )
    assert max(map(len, f"{longest}\n{fakes.CHECK}".splitlines())) <= 100


def test_a_check_shows_power_by_effect_and_activity():
    lines = [" ".join(line.split()) for line in str(fakes.CHECK).splitlines()]
    assert lines[-2:] == ["20 to 49 20% of 30 60% of 30", "50 to 400 – 77% of 30"]


def test_a_check_shows_its_placebo_trial():
    counts = {"placebo_trials": 5, "placebo_flagged": 3, "placebo_flagged_trials": 1}
    text = " ".join(str(replace(fakes.CHECK, **counts, placebo_coverage=Interval(0.94, 0.9, 0.97))).split())
    assert "Of 5 such audits, 1 flagged anyone (3 flags in all)" in text
    assert "holds zero: 94% (95% interval 90% to 97%)" in text
    assert "Placebo" not in str(fakes.CHECK)


def test_a_notebook_gets_tables_and_escaped_text():
    html = make_summary(statuses={"<b>": 3})._repr_html_()
    assert '<td class="num">270</td>' in html
    assert "&lt;b&gt;" in html


@pytest.mark.parametrize(
    ("share", "expected"),
    [
        (0, "0%"),
        (1e-5, "<0.1%"),
        (0.059, "5.9%"),
        (0.1, "10%"),
        (0.996, "99.6%"),
        (0.9999, ">99.9%"),
        (1, "100%"),
    ],
)
def test_a_share_is_never_rounded_to_all_or_nothing(share, expected):
    assert numbers.format_percent(share) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0.00001234, "+0.0000123"), (-3.456, "-3.46"), (1e6, "+1,000,000"), (float("nan"), "–")],
)
def test_numbers_of_any_size_keep_three_digits(value, expected):
    assert numbers.format_number(value, numbers.choose_decimals(value), signed=True) == expected
