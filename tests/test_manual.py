"""The manual's examples run as written, and its generated pages are current."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from hcf_spark import read_audit, read_cases
from hcf_spark.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
SETUP_COMMANDS = ("pip install", "make test")
REQUIRES_SPARK = re.compile(r"make demo|hcf-spark demo|spark-submit|--engine spark|audit\.(effects|impact)\b")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("jobs", "conf"):
        (tmp_path / name).symlink_to(ROOT / name)


def run_command(line):
    arguments = shlex.split(line, comments=True)
    if arguments[0] == "make":  # run the recipe's last line only; the others install
        recipe = subprocess.check_output(
            ["make", "-n", "--no-print-directory", *arguments[1:]], cwd=ROOT, text=True
        )
        arguments = shlex.split(recipe.splitlines()[-1])
    if Path(arguments[0]).name == "hcf-spark":
        assert not app(arguments[1:], standalone_mode=False)  # in this process, to share imports and the JVM
    else:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(arguments, check=True, env={**os.environ, "PATH": path})


def run_examples(page, with_spark=False):
    """Run a page's Python blocks and shell lines in order, and return the Python variables."""
    variables = {}
    for language, block in re.findall(r"```(\w*)\n(.*?)```", (ROOT / page).read_text(), re.S):
        for code in [block] if language == "python" else block.splitlines():
            if code.startswith(SETUP_COMMANDS) or (REQUIRES_SPARK.search(code) and not with_spark):
                continue
            if language == "python":
                exec(code, variables)
            else:
                run_command(code)
    return variables


def test_readme_examples_without_spark():
    summary = run_examples("README.md")["audit"].summary
    assert summary.trait_level == "pair"
    assert summary.theta.mean == pytest.approx(-0.076, abs=0.04)  # the two-way fixed-effects estimate
    assert Path("lectures.html").exists()
    assert read_audit("out/audit").summary.tested > 0


@pytest.mark.exhaustive
def test_readme_examples_with_spark(spark):
    run_examples("README.md", with_spark=True)
    assert Path("demo/report.html").exists()
    submitted = read_audit("out/audit")
    assert submitted.summary.theta.mean == pytest.approx(submitted.earlier().summary.theta.mean, abs=1e-4)


def test_first_audit_examples(spark):
    audit = run_examples("docs/first-audit.md", with_spark=True)["audit"]
    assert pd.read_csv("effects.csv").flagged.sum() == audit.summary.flagged > 0
    assert "How well the audit works" in Path("report.html").read_text()
    assert Path("funnel.png").exists()


def test_weekly_audit_examples():
    run_examples("docs/weekly-audits.md")
    cases = read_cases("weekly").query("evaluator == '7'").itertuples()
    assert [(case.state, case.opened_run_id) for case in cases] == [("cleared", "week-1")]


def test_each_design_has_a_command_that_finds_its_bias():
    run_examples("docs/designs.md")
    zeros = {"reviews": "majority", "panel": "same_items", "hiring": "randomized", "judges": "same_items"}
    for name, zero in zeros.items():
        summary = read_audit(f"out/{name}").summary
        assert (summary.zero, summary.diagnostics.paired) == (zero, name == "judges")
        assert summary.flagged > 0


def test_generated_pages_are_current():
    for name, render_page in runpy.run_path(str(ROOT / "docs" / "generate.py"))["PAGES"].items():
        assert (ROOT / "docs" / name).read_text() == render_page(), "run `make docs`"


def list_anchors(page):
    """Return the fragment identifiers that GitHub gives to the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_relative_links_resolve():
    broken_links = [
        f"{page.name}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
        if not (path := page.parent / (target or page.name)).exists()
        or (anchor and anchor not in list_anchors(path))
    ]
    assert broken_links == []
