"""The case list, comparison, report and explanation of a stored output."""

import csv
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import pandas as pd
import pytest
from monitoring import looks
from storage.samples import build_table

from hcf_spark import read_audit, read_cases
from hcf_spark.audit import Audit, open_store
from hcf_spark.errors import SettingsError
from hcf_spark.monitoring import case_list
from hcf_spark.schema import EFFECTS, EVIDENCE, PERIOD_EFFECTS
from hcf_spark.summary import Market

NAMES = ["=1+1", "José Müller", "007"]
TESTS = Path(__file__).parents[1]
WITHOUT_PYSPARK = "import sys; sys.modules['pyspark'] = None; from hcf_spark.cli.main import main; main()"


def run_without_pyspark(*arguments, code=WITHOUT_PYSPARK):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYSPARK_")}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.check_output(command, text=True, cwd=TESTS.parent, env=environment)


def build_effect(index, theta):
    """Return a row of `effects`. The evaluator at index 3 is in the second market."""
    row = {field.name: 0.5 for field in EFFECTS if field.type == "double"}
    row |= {"evaluator": NAMES[index] if index < len(NAMES) else f"user-{index}", "trait": "treated"}
    row |= {"status": "tested", "n": 100, "n_treated": 30, "market": 1 + (index == 3)}
    estimate = {"theta": theta, "se": 0.05, "ci_low": theta - 0.1, "ci_high": theta + 0.1}
    return row | estimate | {"flagged": theta != 0 and index < 3}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """Two quarters and a retry. `=1+1` reforms, `007` turns biased, and `user-3` is in an undecided market."""
    directory = tmp_path_factory.mktemp("stored") / "out"
    first, second = looks.make_runs(looks.DISJOINT[:2])
    markets = Market(50, "a", "majority", None), Market(4, "b", "undecided", None)
    retry = replace(second, run_id="retry", finished_at=second.finished_at + timedelta(1))
    for run, thetas in [(first, [1, 1, 0, 1]), (second, [0, 1, -1, 1]), (retry, [0, 1, -1, 1])]:
        rows = [build_effect(index, theta) for index, theta in enumerate(thetas + [0] * 50)]
        tables = {"effects": build_table(None, rows)}
        if run is second:
            rating = {"rating": 3, "expected": 3.5, "contribution": 0.1}
            evidence = [
                row | rating | {"item": str(i), "treated": i < 5} for row in rows[1:3] for i in range(10)
            ]
            periods = [row | {"period": date(2025, month, 1)} for row in rows[:3] for month in range(1, 13)]
            tables["evidence"] = build_table(None, evidence, EVIDENCE)
            tables["period_effects"] = build_table(None, periods, PERIOD_EFFECTS)
        Audit.from_results(replace(run, summary=replace(run.summary, markets=markets)), tables).write(
            directory
        )
    return directory


def test_cases_are_listed_and_exported_as_text(out, tmp_path):
    output = run_without_pyspark("cases", out, "--csv", tmp_path / "cases.csv")
    assert "After 2 looks: 2 open cases, and 1 cleared. The latest run is no new look" in output
    with (tmp_path / "cases.csv").open(encoding="utf-8-sig") as file:
        rows = [tuple(row.values())[:5] for row in csv.DictReader(file)]
    assert rows == [
        ("treated", "'007", "open", "week-26", ""),
        ("treated", "José Müller", "open", "week-13", ""),
        ("treated", "'=1+1", "cleared", "week-13", "week-26"),
    ]


def test_a_partitioned_series_gives_the_same_cases(out, monkeypatch):
    expected = read_cases(out)
    assert len(expected) == 3
    monkeypatch.setattr(case_list, "MAX_PARTITION_ROWS", 7)
    pd.testing.assert_frame_equal(read_cases(out), expected)


def test_a_large_series_on_spark_connect_needs_no_scratch(spark, override_platform, out, monkeypatch):
    expected = read_cases(out)
    monkeypatch.setattr(case_list, "MAX_PARTITION_ROWS", 60)
    override_platform(has_jvm=False, has_shared_disk=False, is_databricks=True)
    pd.testing.assert_frame_equal(read_cases(out, spark), expected)


def test_the_outcome_and_the_report_say_what_is_new(out, tmp_path):
    from hcf_spark.cli.run import summarize_cases

    audit = read_audit(out, "week-26")
    events = [(event["event"], event["evaluator"]) for event in summarize_cases(audit.run, str(out))["new"]]
    assert events == [("opened", "007"), ("cleared", "=1+1")]
    assert summarize_cases(open_store(out).list_runs()[-1], str(out))["new"] == []
    assert set(audit.earlier().cases().evaluator) == set(NAMES[:2])
    audit.to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "The latest run opened 1 and cleared 1." in page
    assert page.count("Newly opened") == page.count("Newly cleared") == 1
    assert page.count("The ratings that matter most") == 2


def test_explain_gives_the_same_case_without_spark(session, out):
    text = run_without_pyspark("explain", out, "007", "--run-id", "week-26")
    assert "The ratings that matter most" in text
    assert "2025-12-01" in text
    assert text.startswith(str(read_audit(out, "week-26", session).explain("007")))


def test_explain_gives_the_state_of_the_case_as_of_the_run(out):
    assert "open case" in " ".join(str(read_audit(out, "week-13").explain("=1+1")).split())
    assert "case was cleared" in " ".join(str(read_audit(out).explain("=1+1")).split())


def test_an_unknown_id_gets_the_nearest(session, out):
    audit = read_audit(out, spark=session)
    with pytest.raises(
        SettingsError, match="no evaluator 'muller, jose': the nearest ids are 'José Müller', "
    ):
        audit.explain("muller, jose")
    with pytest.raises(SettingsError, match="the nearest ids are '007', "):
        audit.explain("07")


def test_a_local_audit_gives_spark_data_frames_on_first_access(spark, out):
    audit = read_audit(out, "week-26")
    assert not audit.tables["effects"].is_distributed
    assert audit.effects is audit.effects
    assert audit.effects.where("flagged").count() == 2
    assert audit.impact is None
    assert [row.evaluator for row in audit.compare().collect()] == ["007", "=1+1", "José Müller"]


def test_without_pyspark_the_error_names_to_pandas(out):
    code = """
import sys
sys.modules["pyspark"] = None
from hcf_spark import read_audit
from hcf_spark.errors import PlatformError
audit = read_audit(sys.argv[1])
try:
    audit.effects
except PlatformError as error:
    print(len(audit.to_pandas()), error)"""
    assert run_without_pyspark(out, code=code).startswith('54 unlike `to_pandas("effects")`')
    with pytest.raises(SettingsError, match="no table 'impact': it has effects"):
        read_audit(out).to_pandas("impact")


def test_a_run_of_the_first_release_gives_a_report_a_comparison_and_an_explanation(session, tmp_path):
    out = shutil.copytree(TESTS / "storage" / "first_release", tmp_path / "out")
    old = read_audit(out, spark=session)
    evaluator = old.to_pandas().query("flagged == True").evaluator.iloc[0]
    output = run_without_pyspark("explain", out, "--html", tmp_path / "case.html", "--", evaluator)
    assert "did not store their ratings" in output
    assert set(old.compare_runs(old).to_arrow()["trait"].to_pylist()) == {"treated"}
    assert old.compare_groups(0, 1).se.item() > 0
    old.to_html(tmp_path / "report.html")
    assert "holds no estimate of what bias did" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert set(read_cases(out, session).trait) == {"treated"}
