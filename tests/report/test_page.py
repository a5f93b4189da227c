from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from hcf_spark.monitoring.case_list import CaseList
from hcf_spark.monitoring.compare import RunEffects
from hcf_spark.report import data
from hcf_spark.report.page import Context, render_page, write_html
from hcf_spark.report.pseudonyms import pseudonymize_data
from hcf_spark.report.suggestions import find_nearest_ids
from hcf_spark.summary import Market, RaterQuality, Reading, Ring, UnusualEvaluator
from report import fakes


def parse_rows(html):
    return fakes.parse_list(html, "evaluators").to_dict("records")


def test_a_large_run_is_truncated_by_p_value_and_sampled_with_weights(monkeypatch):
    monkeypatch.setattr(data, "MAX_EVALUATORS", 100)
    monkeypatch.setattr(data, "SAMPLE_SIZE", 500)
    rows = fakes.make_effects(4000, biased=0.01)
    run = fakes.make_run(rows)
    tables = data.collect_report_data(run, fakes.make_tables(effects=rows))

    assert list(tables.evaluators.evaluator) == list(rows.nsmallest(100, "p_value").evaluator)
    assert 400 < len(tables.sample) < 650
    assert set(tables.sample[tables.sample.flagged].evaluator) == set(rows[rows.flagged].evaluator)
    assert tables.sample.weight.sum() == pytest.approx(3600, rel=0.15)
    html = render_page(run, tables, Context())
    expected_ids = {*tables.evaluators.evaluator, *tables.sample.evaluator}
    assert {row["evaluator"] for row in parse_rows(html)} == expected_ids
    assert f"it holds {len(expected_ids)} of 4,000 evaluators" in html
    assert "of the 3,600 tested evaluators" in html


def test_pseudonyms_cover_ids_groups_filters_and_paths_and_changes_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(data, "MAX_PER_CHANGE", 2)
    secrets = {"where": "who != 'SECRET'", "items": "/SECRET", "reference": "SECRET", "scratch": "SECRET"}
    later_rows, earlier_rows = (
        fakes.make_effects(size, 0.3, seed).assign(
            evaluator=lambda rows: "SECRET" + rows.evaluator, group="SECRET-1"
        )
        for size, seed in [(60, 1), (120, 2)]
    )
    unusual = UnusualEvaluator("SECRET-noisy", "noisy", 0.1, 2.0, 0.0)
    quality = RaterQuality(1, (unusual,), 1, (Ring(2, ("SECRET-ring", "SECRET-member")),))
    markets = (Market(54, "SECRET-member", "majority", None),)
    run = fakes.make_run(
        later_rows,
        "SECRET",
        {**secrets, "group_by": "region"},
        location="/SECRET.csv",
        markets=markets,
        rater_quality=quality,
        reading=Reading((1, 5), {"SECRET": 1}, None, ("SECRET",), {}, 0, 3, {"SECRET": 3}),
    )
    tables = fakes.make_tables(
        effects=later_rows.assign(copy_of="SECRET-copy", ring="SECRET-ring", rating_sketch="SECRET"),
        group_effects=fakes.make_groups(["SECRET-1", "SECRET-2"]),
        evidence=fakes.make_evidence(later_rows[later_rows.flagged]).assign(
            item="SECRET-item", item_label="SECRET-label"
        ),
        impact=fakes.make_impact().assign(item="SECRET-item", item_label="SECRET-label"),
        owner_impact=fakes.make_impact("owner").assign(owner="SECRET-owner"),
    )
    earlier = RunEffects(
        fakes.make_run(earlier_rows, "SECRET-earlier", secrets),
        fakes.make_tables(effects=earlier_rows)["effects"],
    )
    path = tmp_path / "new" / "report.html"
    cases = fakes.make_cases(["SECRETuser-1"], ["open"]).assign(opened_run_id="SECRET-earlier")
    context = Context(fakes.CHECK, earlier, CaseList(cases, [[earlier.run, run]], run))
    write_html(path, run, tables, context, pseudonyms=True)

    html = path.read_text()
    assert "SECRET" not in html
    assert "<template" not in html  # which would hold single ratings
    assert [row["evaluator"] for row in parse_rows(html)][:60] == [
        f"Evaluator {number}" for number in range(1, 61)
    ]
    assert list(fakes.parse_list(html, "groups").group) == ["Group 1", "Group 2"]
    assert "They have an open case" in html
    assert "Rings of near-duplicate accounts: 1" in html
    earlier_flagged, flagged = (
        set(earlier_rows[earlier_rows.flagged].evaluator),
        set(later_rows[later_rows.flagged].evaluator),
    )
    assert f"Newly flagged: {len(flagged - earlier_flagged)}</a>," in html
    assert f"No longer flagged: {len(earlier_flagged - flagged)}</a>," in html
    assert fakes.parse_list(html, "changes").result.value_counts().max() == 2
    assert "How well the audit works" in html


def test_pseudonyms_do_not_keep_the_order_of_ids():
    rows = fakes.make_effects(400).assign(n=30, n_treated=np.arange(400))
    tables = fakes.make_report_data(rows)
    before, after = tables.evaluators.n_treated, pseudonymize_data(tables).evaluators.n_treated
    assert list(after[:360]) == list(before[:360])
    assert list(after[360:]) != list(before[360:])
    assert sorted(after) == sorted(before)


def test_long_ids_cannot_exceed_the_page_size_limit():
    rows = fakes.make_effects(6000)
    rows["evaluator"] += "<" * 280
    tables = fakes.make_report_data(rows)
    html = render_page(fakes.make_run(rows), replace(tables, sample=tables.sample[:50]), Context())
    assert len(html.encode()) < 5e6
    assert f"it holds {len(parse_rows(html)):,} of 6,000" in html


def test_a_pair_level_trait_has_no_part_shared_with_peers():
    rows = fakes.make_effects(20)
    html = render_page(
        fakes.make_run(rows, trait_level="pair", zero="same_items"), fakes.make_report_data(rows), Context()
    )
    assert set(fakes.parse_list(html, "evaluators").shared_gap.dropna()) == {0}


def test_a_run_of_groups_alone_has_a_page():
    rows = fakes.make_effects(40)[36:]
    groups = fakes.make_groups(["<i>north", "south"])
    html = render_page(
        fakes.make_run(rows), fakes.make_report_data(rows, groups=groups, group_count=2), Context()
    )
    assert "No evaluator could be tested alone" in html
    assert "<i>north" in list(fakes.parse_list(html, "groups").group)
    assert "<i>" not in html
    assert "<svg" not in html


def test_the_items_that_lost_most_are_those_moved_by_more_than_noise():
    rows, impact = fakes.make_effects(20), fakes.make_impact()
    impact.loc[0, ["fair_mean", "shift_se"]] = impact.mean_rating[0] + 1, 0.9
    extremes = data.collect_report_data(
        fakes.make_run(rows), fakes.make_tables(effects=rows, impact=impact)
    ).impact["item"]
    shift = impact.fair_mean - impact.mean_rating
    expected = shift[shift > 1.96 * impact.shift_se].nlargest(data.MAX_PER_IMPACT)
    assert list(extremes.item[extremes.bias < 0]) == list(impact.item[expected.index])
    assert "item-0" not in set(extremes.item)
    assert tuple(extremes[["lost_count", "ranked_count"]].iloc[0]) == (len(expected), 200)


def test_items_are_not_said_to_have_lost_where_all_gained():
    rows, impact = fakes.make_effects(20, 0.5), fakes.make_impact()
    tables = fakes.make_tables(effects=rows, impact=impact.assign(fair_mean=impact.mean_rating - 1))
    run = fakes.make_run(rows)
    html = render_page(run, data.collect_report_data(run, tables), Context())
    assert "Review the items that gained most" in html
    assert "lost most" not in html


def test_a_truncated_list_of_ratings_keeps_the_largest_parts_and_names_the_command_for_the_rest():
    rows = fakes.make_effects(20, names=["ana"]).assign(n=600, n_treated=200)
    evidence = fakes.make_evidence(rows[:1])
    html = render_page(fakes.make_run(rows), fakes.make_report_data(rows, evidence=evidence), Context())
    largest = evidence.item[evidence.contribution.abs().nlargest(500).index]
    assert set(fakes.parse_list(html, "ratings").item) == set(largest)
    assert "500 of 600 ratings with the largest parts. <code>hcf-spark explain" in html


def test_ratings_are_collected_for_the_strongest_flags_up_to_a_bound(monkeypatch):
    monkeypatch.setattr(data, "MAX_RATINGS", 1000)
    rows = fakes.make_effects(200, biased=0.5).assign(n=90, n_treated=30)
    flagged = rows[rows.flagged]
    report_data = data.collect_report_data(
        fakes.make_run(rows), fakes.make_tables(effects=rows, evidence=fakes.make_evidence(flagged))
    )
    assert set(report_data.evidence.evaluator) == set(flagged.nsmallest(11, "p_value").evaluator)


def test_the_sample_is_bounded_when_all_estimates_are_equal():
    rows = fakes.make_effects(12_000).assign(status="tested", theta=0.5, se=0.5, flagged=False)
    assert len(fakes.make_report_data(rows).sample) < 9_000


def test_long_ids_are_truncated_stay_distinct_and_keep_their_evidence():
    rows = fakes.make_effects(20, names=["x" * 1000 + suffix for suffix in "ab"])
    tables = fakes.make_tables(effects=rows, evidence=fakes.make_evidence(rows[:2]))
    report_data = data.collect_report_data(fakes.make_run(rows), tables)
    ids = set(report_data.evidence.evaluator)
    assert [len(name) for name in ids] == [317, 317]
    assert ids < set(report_data.evaluators.evaluator)


def make_full_inputs():
    """Return (run, tables, context) with every optional table, a change point, an earlier run and cases."""
    rows, earlier_rows = fakes.make_effects(60, 0.3, 1, ["o'brien"]), fakes.make_effects(90, 0.3, 2)
    rows.loc[0, ["changed_at", "change_q_value"]] = pd.Timestamp("2025-06-10 23:30", tz="UTC"), 0.01
    run = fakes.make_run(rows, settings={"group_by": "region"}, changed=1)
    tables = fakes.make_tables(
        effects=rows,
        group_effects=fakes.make_groups(["north", "south"]),
        evidence=fakes.make_evidence(rows[:3]),
        period_effects=fakes.make_periods(rows[:3]),
        impact=fakes.make_impact(),
    )
    earlier = RunEffects(
        fakes.make_run(earlier_rows, "february"), fakes.make_tables(effects=earlier_rows)["effects"]
    )
    cases = fakes.make_cases(["user-80", "o'brien"], ["open"] * 2).assign(opened_run_id=["february", "march"])
    return run, tables, Context(fakes.CHECK, earlier, CaseList(cases, [[earlier.run, run]], run))


def test_new_cases_come_first_and_every_case_links_to_a_row(tmp_path):
    write_html(tmp_path / "report.html", *make_full_inputs())
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    cases = html.split('<section id="cases">')[1].split("</section>")[0]
    assert "After 2 looks: 2 open cases, and 0 cleared. The latest run opened 1 and cleared 0." in cases
    assert fakes.parse_list(html, "cases")[["evaluator", "result", "opened"]].to_numpy().tolist() == [
        ["o'brien", "Newly opened", "2026-03-04 (run march)"],
        ["user-80", "Open", "2026-03-04 (run february)"],
    ]
    assert "user-80" in {row["evaluator"] for row in parse_rows(html)}
    assert html.count("The ratings that matter most") == 3


def test_spark_tables_give_the_same_page(spark, tmp_path, monkeypatch):
    from hcf_spark.spark.arrow import from_arrow
    from hcf_spark.spark.table import SparkTable

    def upload_table(table):
        return SparkTable(from_arrow(table.rows, spark).coalesce(1))

    monkeypatch.setattr(data, "SAMPLE_SIZE", 20)
    run, tables, context = make_full_inputs()
    write_html(tmp_path / "arrow.html", run, tables, context)
    spark_tables = {name: upload_table(table) for name, table in tables.items()}
    earlier = context.earlier._replace(effects=upload_table(context.earlier.effects))
    write_html(tmp_path / "spark.html", run, spark_tables, replace(context, earlier=earlier))
    assert (tmp_path / "spark.html").read_bytes().splitlines() == (
        tmp_path / "arrow.html"
    ).read_bytes().splitlines()
    assert find_nearest_ids(spark_tables["effects"], "OBrien")[0] == "o'brien"
