"""spark-submit, as docs/clusters.md describes it."""

import re
import sys
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from clusters.hosts import Host
from deploy.servers import ROOT, SPARK_SUBMIT, as_options, read_log_tail, run_process, wait_until

THIS_MACHINE = Host()
ALL_EXECUTORS = {
    "spark.cores.max": 2,
    "spark.scheduler.minRegisteredResourcesRatio": 1,
    "spark.locality.wait": 0,
}


@contextmanager
def submit_job(directory, config, arguments, host=THIS_MACHINE, program=SPARK_SUBMIT, **environment):
    config = {
        "spark.master": "local[2]",
        "spark.pyspark.python": sys.executable,
        "spark.pyspark.driver.python": sys.executable,
        "spark.sql.shuffle.partitions": 2,
        "spark.ui.enabled": "false",
        **config,
    }
    script = Path(__file__).with_name("submitted.py")
    command = host.build_command(
        program, *as_options(config), script, directory / "effects.parquet", *arguments
    )
    environment = {"PYTHONPATH": ROOT, "SPARK_LOCAL_IP": host.address, **environment}
    with run_process(command, directory / "driver.log", **environment) as driver:
        yield driver


def wait_for_effects(driver):
    assert driver.wait(600) == 0, read_log_tail(driver.log)
    return pd.read_parquet(driver.log.with_name("effects.parquet"))


def kill_executor_during_als(driver, worker):
    """By then both executors hold ALS's cached blocks and shuffle files."""
    wait_until(
        lambda: len(re.findall(r"Stage \d+ \(flatMap at ALS.*finished", driver.log.read_text())) > 2, driver
    )
    (executor,) = (child for child in worker.children() if child.name() == "java")
    executor.kill()
