"""The bundle's job, locally and against a Spark Connect server that emulates serverless compute."""

import sys
from pkgutil import resolve_name

import pytest
import yaml
from databricks.bundles.jobs import Job
from deploy.bundle import BUNDLE, JOB, build_task_commands, iter_tasks
from deploy.outcomes import SETTINGS, compute_max_difference, list_temporary_files
from deploy.servers import ROOT, read_log_tail, run_process

from hcf_spark import read_audit
from hcf_spark.audit import open_store
from hcf_spark.errors import InputError


def build_variables(job, directory, **settings):
    config = directory / "audit.yaml"
    config.write_text(yaml.safe_dump(SETTINGS | settings))
    locations = {"ratings": job.ratings, "output": directory / "out", "scratch": directory / "volume"}
    return {**locations, "config": config, "time": "day"}


@pytest.fixture
def run_task(monkeypatch):
    def run(task):
        monkeypatch.setattr(sys, "argv", task)
        resolve_name(task[0])()

    return run


def test_the_job_is_valid_under_the_databricks_models():
    job = Job.from_dict(JOB)
    audit, cases = job.tasks
    assert job.schedule.quartz_cron_expression
    assert audit.environment_key == cases.environment_key == job.environments[0].environment_key
    assert [task.task_key for task in cases.depends_on] == [audit.task_key]
    assert BUNDLE["artifacts"]["wheel"]["dynamic_version"]


def test_the_tasks_return_without_system_exit_and_a_retry_leaves_one_run(job, tmp_path, run_task, capsys):
    audit_task, cases_task = iter_tasks(**build_variables(job, tmp_path, engine="driver"))
    for task in (audit_task, audit_task, cases_task):
        run_task(task)
    assert f"Cases in {tmp_path / 'out'}" in capsys.readouterr().out
    assert [run.run_id for run in open_store(tmp_path / "out").list_runs()] == ["job-17"]
    assert len(read_audit(tmp_path / "out").to_arrow()) == job.table.evaluator.nunique()


def test_a_failed_task_raises_its_error(job, tmp_path, run_task):
    audit_task, _ = iter_tasks(**build_variables(job, tmp_path, engine="driver", min_ratings=100_000))
    with pytest.raises(InputError):
        run_task(audit_task)


@pytest.mark.spark
@pytest.mark.parametrize("engine", ["driver", pytest.param("spark", marks=pytest.mark.exhaustive)])
def test_the_audit_through_spark_connect_agrees_with_a_local_run(job, connect_url, tmp_path, engine, request):
    if engine == "spark":
        request.getfixturevalue("spark")  # for the reference run
    command, _ = build_task_commands(sys.executable, **build_variables(job, tmp_path, engine=engine))
    with run_process(command, tmp_path / "task.log", SPARK_REMOTE=connect_url, PYTHONPATH=ROOT) as task:
        assert task.wait(600) == 0, read_log_tail(task.log)
    assert list_temporary_files(tmp_path) == []
    effects = read_audit(tmp_path / "out", "job-17").to_pandas()
    assert compute_max_difference(effects, job.run_locally(engine=engine)) < 0.01
