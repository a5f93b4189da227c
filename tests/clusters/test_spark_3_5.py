"""The oldest Spark that is supported."""

from clusters.install import install_delta_jars_for_3_5, install_spark_3_5
from clusters.jars import get_delta_config
from clusters.submit import submit_job, wait_for_effects
from deploy.outcomes import compute_max_difference, list_temporary_files


def run_audit(directory, config, arguments):
    prefix = install_spark_3_5()
    home = prefix / "lib" / "python3.11" / "site-packages" / "pyspark"
    environment = {"SPARK_HOME": home, "JAVA_HOME": prefix / "lib" / "jvm", "SPARK_SCALA_VERSION": "2.12"}
    config |= dict.fromkeys(
        ["spark.pyspark.python", "spark.pyspark.driver.python"], prefix / "bin" / "python"
    )
    with submit_job(
        directory, config, arguments, program=home / "bin" / "spark-submit", **environment
    ) as driver:
        effects = wait_for_effects(driver)
    assert list_temporary_files(directory) == []
    return effects


def test_executors_and_delta_spark_agree_with_a_local_run_as_another_seed_does(job, tmp_path):
    job.table.to_csv(tmp_path / "ratings.csv", index=False)
    config = {
        **get_delta_config(),
        "spark.jars.packages": "",  # this environment's Java does not have this machine's certificates
        "spark.jars": ",".join(map(str, install_delta_jars_for_3_5().glob("delta-*.jar"))),
        "spark.master": "local-cluster[1,2,1024]",
        "spark.sql.warehouse.dir": tmp_path / "warehouse",
    }
    effects = run_audit(tmp_path, config, [tmp_path / "ratings.csv", "default", "--config", job.config])
    difference = compute_max_difference(effects, job.effects)
    assert difference < 0.01 or difference <= compute_max_difference(job.run_locally(seed=1), job.effects)


def test_the_driver_engine_gives_what_it_gives_on_the_newest_spark(job, tmp_path):
    options = ["--config", job.config, "--engine", "driver", "--period", "month"]
    effects = run_audit(tmp_path, {}, [job.ratings, tmp_path / "out", *options])
    assert compute_max_difference(effects, job.run_locally(engine="driver")) < 0.01
