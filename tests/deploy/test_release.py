"""Temporary files and caches are released, however a run ends."""

import json
import signal
import stat
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from deploy.outcomes import list_temporary_files
from deploy.servers import ROOT, read_log_tail, run_process, wait_for_exit, wait_until

from hcf_spark import EvaluatorBias
from hcf_spark.errors import InputError, OutputError
from hcf_spark.spark.filesystem import list_files
from hcf_spark.spark.workspace import Workspace


def test_a_workspace_is_private_and_removes_the_directories_that_it_created(spark, tmp_path):
    with Workspace(spark, str(tmp_path / "new [1]" / "deeper")) as workspace:
        assert workspace.materialize(spark.range(3)).count() == 3
        assert stat.S_IMODE(Path(workspace.create_path()).parent.stat().st_mode) == 0o700
    assert list(tmp_path.iterdir()) == []


def test_a_workspace_on_another_file_system_is_removed(spark, tmp_path):
    spark._jsc.hadoopConfiguration().set("fs.viewfs.mounttable.test.link./shared", tmp_path.as_uri())
    with Workspace(spark, "viewfs://test/shared") as workspace:
        workspace.check_shared()
        workspace.materialize(spark.range(3))
        assert list_files(spark, "viewfs://test/shared") == list_files(spark, str(tmp_path)) != {}
        assert list_files(spark, "viewfs://test/shared/missing") == {}
    assert list(tmp_path.iterdir()) == []


def test_a_scratch_directory_that_cannot_be_created_is_named(spark, tmp_path):
    (tmp_path / "file").touch()
    with (
        pytest.raises(OutputError, match="set `scratch`"),
        Workspace(spark, str(tmp_path / "file")) as workspace,
    ):
        workspace.materialize(spark.range(3))


def test_a_failed_run_leaves_nothing(spark, job, tmp_path):
    with pytest.raises(InputError):
        EvaluatorBias(engine="spark", min_ratings=100_000, scratch=tmp_path).fit(job.ratings)
    assert list(tmp_path.iterdir()) == []


@contextmanager
def run_until_first_write(job, tmp_path):
    temporary, program = tmp_path / "tmp", Path(sys.executable).with_name("hcf-spark")
    temporary.mkdir()
    command = [program, "run", job.ratings, "--output", tmp_path / "out", "--json", tmp_path / "outcome.json"]
    command += ["--engine", "spark"]
    with run_process(command, tmp_path / "run.log", TMPDIR=temporary, PYTHONPATH=ROOT) as run:
        wait_until(lambda: list(temporary.glob("hcf_tmp_*/*/_temporary")), run)
        yield run, temporary


@pytest.mark.spark
@pytest.mark.exhaustive
def test_sigterm_during_a_spark_job_leaves_nothing(job, tmp_path):
    with run_until_first_write(job, tmp_path) as (run, temporary):
        (jvm,) = run.children()
        run.terminate()
        assert run.wait(120) == 128 + signal.SIGTERM, read_log_tail(run.log)
        wait_for_exit(jvm)
    assert list_temporary_files(temporary) == []
    assert not (tmp_path / "out").exists()
    assert "Traceback" not in run.log.read_text()
    assert json.loads((tmp_path / "outcome.json").read_text())["status"] != "complete"


@pytest.mark.exhaustive
def test_the_next_run_removes_the_files_of_a_killed_run_but_not_of_a_live_one(spark, job, tmp_path):
    def start_next_run():
        with Workspace(spark, str(temporary)) as workspace:
            workspace.create_shared_directory()

    with run_until_first_write(job, tmp_path) as (_, temporary):
        in_use = set(temporary.glob("hcf_tmp_*"))
        start_next_run()
    assert in_use <= set(temporary.iterdir())
    start_next_run()
    assert list(temporary.iterdir()) == []
