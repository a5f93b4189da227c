"""deltalake and delta-spark read and change each other's tables."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from deploy.servers import ENVIRONMENT, ROOT
from storage.samples import IDS, expect_thetas, make_check, make_run, query_delta, read_thetas, write_run

from hcf_spark.audit import open_store
from hcf_spark.spark.platform import get_platform


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("writers")


@pytest.fixture(scope="module")
def observed(spark, root):
    write_run(spark, open_store(root / "by deltalake", spark), "a", theta=1)
    (root / "unrelated" / "effects").mkdir(parents=True)
    (root / "unrelated" / "effects" / "notes.txt").write_text("mine")
    command = [sys.executable, "-m", "clusters.with_delta_spark", root]
    done = subprocess.run(
        command,
        cwd=Path(__file__).parents[1],
        env=ENVIRONMENT | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-5000:]
    return json.loads(done.stdout.splitlines()[-1])


def test_each_session_knows_its_writer(spark, observed):
    assert (get_platform(spark).has_delta, observed["has_delta_spark"]) == (False, True)


def test_delta_spark_reads_the_whole_run_after_it_died_replacing_it(observed):
    assert observed["after_kill"] == expect_thetas("a", 1)
    assert observed["finished_at"] == make_run("a", 1).finished_at.isoformat()


def test_its_retry_leaves_one_copy(spark, root, observed):
    store = open_store(root / "by deltalake", spark)
    assert store.list_runs() == [make_run("a", 5)]
    assert read_thetas(store) == expect_thetas("a", 5)
    assert store.read_latest_check() == make_check(1)
    assert query_delta(root / "by deltalake" / "effects") == [("a", 5)] * len(IDS)


def test_deltalake_reads_and_replaces_runs_that_delta_spark_wrote_at_once(spark, root, observed):
    store = open_store(root / "by delta-spark", spark)
    write_run(spark, store, "b", theta=6)
    assert store.list_runs() == [make_run("b", 6), make_run("c", 4)]
    assert read_thetas(store, "b") == expect_thetas("b", 6)
    rows = store.read("c")[1]["effects"].select(["theta", "added"]).to_pylist()
    assert rows == [{"theta": 4, "added": 5}] * len(IDS)


def test_delta_spark_selects_rows_and_reads_past_a_damaged_run(observed):
    assert observed["selected"] == [{"theta": 4, "run_id": "c"}]
    assert observed["undamaged"] == ["c"]


def test_a_run_in_a_catalog_schema_is_replaced_by_one_with_a_new_column(observed):
    assert observed["in_schema"] == [expect_thetas("a", 2), [[2, 5]] * len(IDS)]


def test_delta_spark_refuses_an_unrelated_directory(observed):
    assert "`effects` that hcf-spark did not write" in observed["unrelated"]
