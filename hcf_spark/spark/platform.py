"""The capabilities of a session's platform. No other module detects the platform."""

import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from hcf_spark.system.spark_status import is_on_databricks

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

WORKER_PATH_CONFIG = {"spark.executorEnv.PYTHONPATH": str(Path(__file__).parents[2])}
_SERVERLESS_MODEL_BYTES, _STANDARD_MODE_MODEL_BYTES = 100 * 2**20, 2**30
_MODEL_CONTROL = "spark.connect.session.connectML.mlCache.memoryControl"


@dataclass(frozen=True)
class Platform:
    has_jvm: bool  # the driver's JVM can be called, which Spark Connect rules out
    has_shared_disk: bool  # the driver and every task see this machine's files
    workers_share_package: bool  # the Python workers run this process's interpreter and package
    prints_worker_output: bool  # worker output reaches the user's terminal, as under a local spark-submit
    is_databricks: bool  # a path without a scheme is a volume or else in DBFS, which every user can read
    has_delta: bool  # the session itself reads and writes Delta
    has_large_stacks: bool  # every JVM was given a stack size
    has_checkpoint_dir: bool  # the Spark Connect server has a checkpoint directory
    max_model_bytes: int | None  # the largest MLlib model allowed


_PLATFORM_CACHE: "WeakKeyDictionary[SparkSession, Platform]" = WeakKeyDictionary()


def get_platform(spark: "SparkSession") -> Platform:
    if spark not in _PLATFORM_CACHE:
        _PLATFORM_CACHE[spark] = _detect_platform(spark)
    return _PLATFORM_CACHE[spark]


def is_local_master(master: str) -> bool:
    return master.split("[")[0] == "local"


def _detect_platform(spark: "SparkSession") -> Platform:
    from pyspark.errors import PySparkException

    def get_setting(key: str) -> str | None:
        try:
            return spark.conf.get(key, None) or ""
        except PySparkException:
            return None

    context = None
    with suppress(PySparkException):
        context = spark.sparkContext
    master = get_setting("spark.master")
    cluster_id = get_setting("spark.databricks.clusterUsageTags.clusterId")
    serverless = master is None  # only serverless compute refuses to read settings
    databricks = serverless or is_on_databricks() or bool(cluster_id)
    local = is_local_master(master or "")
    if context or (not databricks and get_setting(f"{_MODEL_CONTROL}.enabled") == "false"):
        max_model_bytes = None
    elif databricks:
        max_model_bytes = _SERVERLESS_MODEL_BYTES if serverless else _STANDARD_MODE_MODEL_BYTES
    else:
        max_model_bytes = _parse_byte_size(get_setting(f"{_MODEL_CONTROL}.maxModelSize") or "")
    jvm_roles = ("driver",) if local else ("driver", "executor")
    sql_plugins = f"{get_setting('spark.sql.extensions')} {get_setting('spark.sql.sources.default')}"
    return Platform(
        has_jvm=bool(context),
        has_shared_disk=bool(context) and local,
        workers_share_package=local
        and getattr(context, "pythonExec", None) == sys.executable
        and all(get_setting(key) == value for key, value in WORKER_PATH_CONFIG.items()),
        prints_worker_output=bool(context) and local and "PYSPARK_GATEWAY_PORT" in os.environ,
        is_databricks=databricks,
        has_delta=databricks or "delta" in sql_plugins.lower(),
        has_large_stacks=databricks
        or all("-Xss" in str(get_setting(f"spark.{jvm}.extraJavaOptions")) for jvm in jvm_roles),
        has_checkpoint_dir=bool(get_setting("spark.checkpoint.dir")) and not context,
        max_model_bytes=max_model_bytes,
    )


def _parse_byte_size(size: str) -> int | None:
    """Parse a Spark size setting, such as `1g`."""
    match = re.fullmatch(r"(\d+)([kmgtp]?)b?", size.strip().lower())
    return int(match[1]) * 1024 ** "bkmgtp".index(match[2]) if match else None
