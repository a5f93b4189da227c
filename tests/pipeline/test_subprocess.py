"""Properties of the process environment: no Spark and no Java, and any number of threads."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

from hcf_spark.simulate.marketplace import Marketplace

THREADED_AUDIT = """
import sys, threading
import pyarrow.parquet as pq
from hcf_spark import EvaluatorBias

thread_ids = set()

def record_thread(frame, event, argument):
    if frame.f_globals.get("__name__", "").startswith("hcf_spark.methods"):
        thread_ids.add(threading.get_ident())

threading.settrace(record_thread)
audit = EvaluatorBias(rank=16, iterations=2, parallelism=4, group_by="region", evidence="all").fit("ratings.parquet")
for name in audit.tables:
    pq.write_table(audit.to_arrow(name).drop_columns("run_id"), f"{sys.argv[1]}/{name}.parquet")
print(len(thread_ids))
"""


def run_python(arguments, directory, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "JAVA_HOME"} | variables
    process = subprocess.run(
        [sys.executable, *arguments], cwd=directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_every_command_and_local_input_works_without_pyspark_or_java(tmp_path):
    stdout = run_python([Path(__file__).with_name("without_spark.py")], tmp_path, PATH=str(tmp_path))
    assert "Run second against run first" in stdout
    assert "How well the audit works" in (tmp_path / "report.html").read_text()
    assert "<html" in (tmp_path / "evaluator.html").read_text()
    assert len(pd.read_csv(tmp_path / "effects.csv")) == 120
    assert all(len(pd.read_csv(tmp_path / name)) > 0 for name in ("changes.csv", "cases.csv"))
    thetas = pd.read_json(tmp_path / "thetas.json")
    assert thetas.command.count() > 100
    for name in ("path", "pandas", "polars", "arrow"):
        pd.testing.assert_series_equal(thetas[name], thetas.command, check_names=False)


def test_results_are_identical_with_one_thread_and_with_several(tmp_path):
    # ALS uses threads only above a million ratings × rank.
    Marketplace(ratings=100_000, evaluators=300, items=1000).world().ratings.to_parquet(
        tmp_path / "ratings.parquet"
    )
    used_thread_counts = []
    for count in ("1", "4"):
        (tmp_path / count).mkdir()
        variables = {"OMP_NUM_THREADS": count, "OPENBLAS_NUM_THREADS": count}
        used_thread_counts.append(int(run_python(["-c", THREADED_AUDIT, count], tmp_path, **variables)))
    assert used_thread_counts[0] <= 1 < used_thread_counts[1]
    for name in ("effects", "group_effects", "evidence", "impact"):
        single, several = (pd.read_parquet(tmp_path / count / f"{name}.parquet") for count in ("1", "4"))
        pd.testing.assert_frame_equal(several, single, check_exact=True)
