"""A master and two workers, whose Python lacks hcf-spark."""

from clusters.hosts import create_isolated_hosts
from clusters.services import start_s3, start_standalone_cluster
from clusters.submit import ALL_EXECUTORS, kill_executor_during_als, submit_job, wait_for_effects
from deploy.outcomes import assert_agrees_with_local_run
from deploy.servers import create_python_without_package, read_log_tail


def test_machines_that_share_no_folder_need_scratch_and_outlive_an_executor(job, tmp_path):
    private = tmp_path / "private"
    private.mkdir()
    ratings = private / "ratings.csv"
    job.table.to_csv(ratings, index=False)
    with (
        create_isolated_hosts(tmp_path, private) as (host, machines),
        start_s3(private, host) as store,
        start_standalone_cluster(tmp_path, private, host, machines) as (master, workers),
    ):
        python = create_python_without_package(tmp_path / "python")
        config = {**store.config, **ALL_EXECUTORS, "spark.master": master, "spark.pyspark.python": python}
        arguments = [ratings, "s3a://audits/out", "--config", job.config]
        for options, remedy in [
            ([], "no private location"),
            (["--scratch", private], "not shared by every machine"),
        ]:
            with submit_job(private, config, [*arguments, *options], host, **store.environment) as driver:
                assert driver.wait(300) == 4, read_log_tail(driver.log)
            assert remedy in driver.log.read_text()
        arguments += ["--scratch", "s3a://audits/scratch"]
        with submit_job(private, config, arguments, host, **store.environment) as driver:
            kill_executor_during_als(driver, workers[0])
            assert_agrees_with_local_run(wait_for_effects(driver), job)
        assert "Lost executor" in driver.log.read_text()
        assert not any(machine.resolve_path(ratings).exists() for machine in machines)
        assert store.count_bytes("out") > store.count_bytes("scratch") == 0
