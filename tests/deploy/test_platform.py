"""Each platform's capabilities are detected, and a fit stays within them."""

from types import SimpleNamespace

import pytest
from pyspark.errors import AnalysisException, PySparkAttributeError

from hcf_spark.errors import PlatformError
from hcf_spark.spark.checkpoints import configure_checkpoints, limit_iterations
from hcf_spark.spark.mllib import fit_mllib_als
from hcf_spark.spark.platform import get_platform

DRIVER, EXECUTOR = ({f"spark.{role}.extraJavaOptions": "-Xss4m"} for role in ("driver", "executor"))
MODEL_SIZE_KEY = "spark.connect.session.connectML.mlCache.memoryControl.maxModelSize"


class FakeConnectSession:
    """A Spark Connect session with these settings."""

    def __init__(self, conf):
        self.conf = conf

    @property
    def sparkContext(self):
        raise PySparkAttributeError("not in Spark Connect")


class UnreadableConf:
    """The settings of Databricks' serverless compute."""

    def get(self, key, default=None):
        raise AnalysisException(f"[CONFIG_NOT_AVAILABLE] {key}")


def create_remote_workspace(conf):
    return SimpleNamespace(spark=FakeConnectSession(conf))


@pytest.mark.parametrize(
    ("conf", "iterations", "interval"),
    [
        ({"spark.master": "local[2]"}, 8, -1),
        ({"spark.master": "local[2]", **DRIVER}, 15, -1),
        ({"spark.master": "yarn", **DRIVER}, 8, -1),
        ({"spark.master": "yarn", **DRIVER, **EXECUTOR}, 15, -1),
        ({"spark.master": "yarn", "spark.checkpoint.dir": "/shared"}, 15, 8),
        (UnreadableConf(), 15, -1),
    ],
)
def test_fifteen_iterations_through_spark_connect(conf, iterations, interval):
    workspace = create_remote_workspace(conf)
    assert limit_iterations(workspace.spark, 15) == iterations
    with configure_checkpoints(workspace, iterations) as actual_interval:
        assert actual_interval == interval


def test_a_longer_fit_through_spark_connect_needs_a_checkpoint_directory():
    workspace = create_remote_workspace({"spark.master": "local[2]", **DRIVER})
    with pytest.raises(PlatformError, match=r"spark\.checkpoint\.dir"), configure_checkpoints(workspace, 16):
        pass


def test_on_a_default_stack_a_classic_session_sets_a_temporary_checkpoint_directory(
    workspace, override_platform
):
    override_platform(has_large_stacks=False)
    assert limit_iterations(workspace.spark, 15) == 15
    with configure_checkpoints(workspace, 15) as interval:
        assert interval == 8
        assert "hcf_tmp_" in workspace.spark.sparkContext.getCheckpointDir()
    assert workspace.spark.sparkContext.getCheckpointDir() is None


def test_serverless_compute_is_detected_by_its_unreadable_settings():
    platform = get_platform(FakeConnectSession(UnreadableConf()))
    assert (platform.has_delta, platform.is_databricks, platform.has_jvm, platform.has_shared_disk) == (
        True,
        True,
        False,
        False,
    )


@pytest.mark.parametrize(
    ("conf", "ids", "allowed"),
    [(UnreadableConf(), 2_000_000, "100"), ({MODEL_SIZE_KEY: "1g"}, 20_000_000, "1,024")],
)
def test_a_model_over_the_size_limit_is_refused_before_it_is_fitted(conf, ids, allowed):
    als = SimpleNamespace(rank=16)
    with (
        pytest.raises(PlatformError, match=f"allows {allowed} MB: lower `rank`"),
        fit_mllib_als(create_remote_workspace(conf), None, als, 1, ids),
    ):
        pass
