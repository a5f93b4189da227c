"""The bundle's job, run by pyspark-client alone against a Spark Connect server that has delta-spark."""

import signal
import sys
from pathlib import Path

import pytest
import yaml
from clusters.install import install_spark_client
from clusters.jars import get_delta_config
from deploy.bundle import build_task_commands
from deploy.outcomes import SETTINGS, assert_agrees_with_local_run, list_temporary_files
from deploy.servers import (
    ROOT,
    create_python_without_package,
    read_log_tail,
    run_process,
    start_connect_server,
    wait_until,
)

from hcf_spark import read_audit


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("connect")


@pytest.fixture(scope="module")
def server(directory):
    with start_connect_server(
        directory, {**get_delta_config(), "spark.sql.warehouse.dir": directory / "warehouse"}
    ) as url:
        yield url


@pytest.fixture(scope="module")
def run_job(server, directory):
    python = create_python_without_package(directory / "client", excluded=["pyspark", "py4j", "delta"])
    environment = {"SPARK_REMOTE": server, "PYTHONPATH": f"{install_spark_client()}:{ROOT}"}

    def run(job, **settings):
        (directory / "audit.yaml").write_text(yaml.safe_dump(SETTINGS | settings))
        variables = {"ratings": job.ratings, "config": directory / "audit.yaml", "time": "day"}
        output = ""
        for command in build_task_commands(python, **variables, output="default", scratch="default"):
            with run_process(command, directory / "task.log", **environment) as task:
                code = task.wait(600)
            output += read_log_tail(task.log)
            if code:
                break
        return code, output

    return run


def test_sigterm_cancels_the_write_and_drops_the_tables(job, server, directory):
    program = Path(sys.executable).with_name("hcf-spark")
    command = [
        program,
        "run",
        job.ratings,
        "--config",
        job.config,
        "--output",
        "default",
        "--scratch",
        "default",
    ]
    with run_process(command, directory / "stopped.log", SPARK_REMOTE=server, PYTHONPATH=ROOT) as run:
        wait_until(lambda: list(directory.glob("warehouse/hcf_tmp_*_1/_temporary")), run)
        run.terminate()
        assert run.wait(120) == 128 + signal.SIGTERM, read_log_tail(run.log)
    # The next test sees whether the server went on writing.
    assert not list(directory.glob("warehouse/hcf_tmp_*/*.parquet"))


def test_the_job_agrees_with_a_local_run_and_lists_the_cases(job, run_job, directory):
    # The default number of iterations would overflow this server's stack, and stop it.
    code, output = run_job(job, iterations=None)
    assert code == 0, output
    assert "ALS gets 8 iterations instead of" in output
    assert "Cases in default" in output
    assert list_temporary_files(directory) == []
    assert_agrees_with_local_run(read_audit(directory / "warehouse", "job-17").to_pandas(), job)


def test_a_task_that_fails_raises_and_drops_its_tables(job, run_job, directory):
    code, output = run_job(job, min_ratings=100_000)
    assert code == 1
    assert "hcf_spark.errors.InputError" in output
    assert "SystemExit" not in output
    assert list_temporary_files(directory) == []
