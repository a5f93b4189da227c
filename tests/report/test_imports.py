"""Heavy libraries are imported only on the paths that use them."""

import pickle
import subprocess
import sys

import pytest

from report import fakes

ROWS = fakes.make_effects(20)
SCRIPT = """
import pickle, sys
with open("input.pickle", "rb") as file:
    value = pickle.load(file)
{}
print(*sys.modules)
"""
EXPLAIN = (
    "from hcf_spark.report.explanation import explain_evaluator; str(explain_evaluator(*value, 'user-0'))"
)
REPORT = "from hcf_spark.report.page import Context, write_html; write_html('report.html', *value, Context())"


def list_imported_modules(statement, value, directory):
    (directory / "input.pickle").write_bytes(pickle.dumps(value))
    command = [sys.executable, "-c", SCRIPT.format(statement)]
    return set(subprocess.check_output(command, cwd=directory, text=True).split())


def test_displaying_a_summary_needs_only_the_standard_library(tmp_path):
    modules = list_imported_modules("str(value), value._repr_html_()", fakes.make_run(ROWS).summary, tmp_path)
    assert not modules & {"numpy", "pandas", "pyarrow", "pydantic", "matplotlib", "jinja2", "pyspark"}


@pytest.mark.parametrize(
    ("statement", "expected"),
    [(EXPLAIN, set()), (REPORT, {"jinja2"})],
    ids=["explain", "report"],
)
def test_only_html_imports_rendering_libraries(statement, expected, tmp_path):
    tables = fakes.make_tables(effects=ROWS, evidence=fakes.make_evidence(ROWS[:1]))
    modules = list_imported_modules(statement, (fakes.make_run(ROWS), tables), tmp_path)
    assert modules & {"matplotlib", "jinja2", "pyspark", "scipy"} == expected
