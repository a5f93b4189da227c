"""The settings of a caller's session are not changed."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from deploy.servers import ENVIRONMENT, ROOT, SPARK_SUBMIT, as_options

from hcf_spark.spark.session import get_session

FIT_AND_PRINT_SETTINGS = """
import json
from types import SimpleNamespace
from hcf_spark.spark.mllib import fit_mllib_als
from hcf_spark.spark.session import get_session
from hcf_spark.spark.workspace import Workspace

spark = get_session()
ratings = spark.range(10**6, numPartitions=1).selectExpr("int(id % 9) user", "int(id % 7) item", "1.0f rating")
from_python = ratings.mapInArrow(lambda batches: batches, ratings.schema)
als = SimpleNamespace(rank=1, penalty=0.1, iterations=1, seed=0)
with Workspace(spark) as workspace, fit_mllib_als(workspace, from_python, als, 1, 16):
    print(json.dumps(dict(spark.sparkContext.getConf().getAll())))
"""


@pytest.fixture(scope="module")
def submit_result(tmp_path_factory):
    script = tmp_path_factory.mktemp("submitted") / "fit.py"
    script.write_text(FIT_AND_PRINT_SETTINGS)
    config = {"spark.pyspark.python": sys.executable, "spark.sql.adaptive.enabled": "true"}
    command = [SPARK_SUBMIT, "--master", "local[1]", *as_options(config), script]
    environment = ENVIRONMENT | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(
        command, cwd=script.parent, env=environment, text=True, capture_output=True, check=True
    )


@pytest.mark.spark
@pytest.mark.exhaustive
def test_a_local_spark_submit_is_tuned_under_the_users_settings(submit_result):
    settings = json.loads(submit_result.stdout.splitlines()[-1])
    assert settings["spark.master"] == "local[1]"
    assert settings["spark.sql.adaptive.enabled"] == "true"
    assert settings["spark.shuffle.compress"] == "false"
    assert "spark.driver.memory" not in settings


@pytest.mark.spark
@pytest.mark.exhaustive
def test_a_fit_under_a_local_spark_submit_prints_no_traceback(submit_result):
    assert "Traceback" not in submit_result.stdout + submit_result.stderr


def test_another_thread_finds_the_running_session_and_leaves_its_settings(spark):
    setting = "spark.sql.shuffle.partitions"
    before = spark.conf.get(setting)
    spark.conf.set(setting, "13")
    try:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(get_session).result() is spark
        assert spark.conf.get(setting) == "13"
    finally:
        spark.conf.set(setting, before)
