"""Whether Spark is running or can be started, determined without importing pyspark."""

import os
import shutil
import sys
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from hcf_spark.errors import PlatformError


def is_on_databricks() -> bool:
    return "DATABRICKS_RUNTIME_VERSION" in os.environ


def is_launched_by_platform() -> bool:
    """Return whether Databricks, spark-submit or `SPARK_REMOTE` configures this process's session."""
    return is_on_databricks() or bool({"PYSPARK_GATEWAY_PORT", "SPARK_REMOTE"} & set(os.environ))


def find_active_session() -> Any:
    """Return the running SparkSession, from any thread, or None. None can exist before pyspark is imported."""
    if sql_module := sys.modules.get("pyspark.sql"):
        with suppress(sys.modules["pyspark.errors"].PySparkRuntimeError):
            return sql_module.SparkSession.active()
    return None


def require_spark(reason: str) -> None:
    """Raise PlatformError unless a session is running or can be started.

    `reason` is a clause that says why Spark is needed, such as "`engine` is `spark`".
    """
    if find_active_session() is not None:
        return
    if find_spec("pyspark") is None:
        problem = 'pyspark is not installed: install hcf-spark with its `local` extra, as ".[local]"'
    elif is_launched_by_platform():
        return
    elif find_spec("pyspark.core") is None and find_spec("pyspark.context") is None:
        problem = "pyspark-client cannot run Spark itself: set SPARK_REMOTE to a server's address"
    elif not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        problem = "Java was not found: install Java 25, and put it on PATH or set JAVA_HOME"
    else:
        return
    raise PlatformError(f"{reason}, but {problem}")
