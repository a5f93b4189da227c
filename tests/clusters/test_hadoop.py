"""HDFS as the default file system, from one machine and from YARN."""

import getpass
import os
import shutil
from pathlib import Path

from clusters.services import start_hadoop
from clusters.submit import submit_job, wait_for_effects
from deltalake import write_deltalake
from deploy.outcomes import assert_agrees_with_local_run
from deploy.servers import ROOT, SPARK_HOME, wait_until


def test_a_delta_table_named_without_a_scheme_is_audited_on_hdfs(job, tmp_path):
    write_deltalake(tmp_path / "ratings", job.table)
    with start_hadoop(tmp_path) as hdfs:
        hdfs.run_shell("-put", tmp_path / "ratings", "/only_in_hdfs")
        arguments = [
            "/only_in_hdfs",
            f"{hdfs.uri}/out",
            "--scratch",
            f"{hdfs.uri}/scratch",
            "--config",
            job.config,
        ]
        with submit_job(tmp_path, {}, arguments, **hdfs.environment) as driver:
            assert_agrees_with_local_run(wait_for_effects(driver), job)
        assert "hcf_tmp_" not in hdfs.run_shell("-ls", "-R", "/")


def test_yarn_in_cluster_mode_keeps_scratch_private_in_the_users_home(job, tmp_path):
    home = f"/user/{getpass.getuser()}"
    config = {
        "spark.master": "yarn",
        "spark.submit.deployMode": "cluster",
        "spark.executor.instances": 2,
        "spark.yarn.maxAppAttempts": 1,
        "spark.yarn.jars": f"local:{SPARK_HOME}/jars/*",
        "spark.yarn.appMasterEnv.PYTHONPATH": ROOT,
        **{
            f"spark.{role}Env.{name}": value
            for role in ("yarn.appMaster", "executor")
            for name, value in {"SPARK_LOCAL_IP": "127.0.0.1", "JAVA_HOME": find_java_home()}.items()
        },
    }
    with start_hadoop(tmp_path, yarn=True) as hdfs:
        hdfs.run_shell("-put", job.ratings, "/ratings.parquet")
        arguments = ["/ratings.parquet", f"{hdfs.uri}/out", "--config", job.config]
        with submit_job(tmp_path, config, arguments, **hdfs.environment) as driver:
            logs = tmp_path / "containers"
            wait_until(lambda: any("Find markets" in log.read_text() for log in logs.rglob("std*")), driver)
            assert set(hdfs.run_shell("-stat", "%a", f"{home}/hcf_tmp_*").split()) == {"700"}
            assert_agrees_with_local_run(wait_for_effects(driver), job)
        assert "hcf_tmp_" not in hdfs.run_shell("-ls", "-R", "/")


def find_java_home():
    return os.environ.get("JAVA_HOME") or Path(shutil.which("java")).resolve().parents[1]
