"""The Spark session: the caller's if there is one, else a quiet local one sized to the machine."""

import atexit
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

from hcf_spark.errors import PlatformError
from hcf_spark.spark.platform import WORKER_PATH_CONFIG, is_local_master
from hcf_spark.system.memory import get_memory_limit
from hcf_spark.system.spark_status import (
    find_active_session,
    is_launched_by_platform,
    is_on_databricks,
    require_spark,
)
from hcf_spark.system.temporary import create_temporary_directory

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_HEAP_RANGE_MB = 512, 8192  # Spark refuses less, and an audit gains nothing from more
_TUNING = {
    "spark.master": "local[*]",
    "spark.app.name": "hcf-spark",
    "spark.log.level": "ERROR",
    "spark.locality.wait": "0",  # else local mode can wait indefinitely for the host of an HDFS block
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
    "spark.shuffle.compress": "false",  # packed floats compress poorly, and there is no network
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.codegen.cache.maxEntries": "2000",
    "spark.sql.icu.caseMappings.enabled": "false",  # ICU takes seconds to load
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.python.unix.domain.socket.enabled": "true",
    "spark.python.unix.domain.socket.dir": "/tmp",  # a socket's path may have only some 100 characters
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),  # else a batch is measured after every row
    "spark.cleaner.periodicGC.interval": "1min",  # deletes the files of finished shuffles
}
_START_LOCK = Lock()


def get_session(config: dict[str, str] | None = None) -> "SparkSession":
    """Return the active session or the platform's. If there is neither, start a local one with `config`."""
    with _START_LOCK:
        require_spark("this operation needs Spark")
        from pyspark.sql import SparkSession

        if (spark := find_active_session()) is not None:
            return spark
        if is_launched_by_platform():
            return SparkSession.builder.config(map={**_get_spark_submit_defaults()}).getOrCreate()
        _start_local_context(config or {})
        return SparkSession.builder.getOrCreate()


def _start_local_context(config: dict[str, str]) -> None:
    from pyspark import SparkConf, SparkContext
    from pyspark.errors import PySparkRuntimeError
    from pyspark.java_gateway import launch_gateway

    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    exit_stack = ExitStack()
    atexit.register(exit_stack.close)
    jvm_config = _build_jvm_config(exit_stack.enter_context(create_temporary_directory()))
    conf = SparkConf().setAll(list((_build_local_config() | jvm_config | config).items()))
    with tempfile.TemporaryFile() as stderr:  # keeps the JVM's warnings off the terminal
        try:
            gateway = SparkContext._gateway or launch_gateway(conf, {"stderr": stderr})
        except PySparkRuntimeError:
            stderr.seek(0)
            log_tail = stderr.read().decode(errors="replace").strip()[-400:]
            problem = "Spark did not start; it needs Java 17, 21 or (from Spark 4.2) 25"
            raise PlatformError(f"{problem}. Its output was: {log_tail}") from None
    if SparkContext._active_spark_context is None:
        SparkContext(conf=conf, gateway=gateway)


def _get_spark_submit_defaults() -> dict[str, str]:
    """With a local master, return the local settings that the user left unset. The JVM is already running."""
    if "SPARK_REMOTE" in os.environ or is_on_databricks():
        return {}
    from pyspark import SparkConf, SparkContext

    SparkContext._ensure_initialized()
    submit_conf = SparkConf()
    if not is_local_master(submit_conf.get("spark.master", "")):
        return {}
    return {key: value for key, value in _build_local_config().items() if not submit_conf.contains(key)}


def _build_local_config() -> dict[str, str]:
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    same_python = os.environ["PYSPARK_PYTHON"] == sys.executable
    return {**_TUNING, **(WORKER_PATH_CONFIG if same_python else {})}


def _build_jvm_config(tmpdir: Path) -> dict[str, str]:
    heap_mb = min(max(get_memory_limit() // 3 // 2**20, _HEAP_RANGE_MB[0]), _HEAP_RANGE_MB[1])
    # Cap the young generation at about 250 MB a core of an 8 GB heap: page faults cost more than collections.
    young_options = (
        f"-XX:NewSize={min(340, heap_mb // 3)}m -XX:NewRatio={max(2, 32 // (os.cpu_count() or 1) - 1)}"
    )
    return {
        "spark.driver.memory": os.environ.get("SPARK_DRIVER_MEMORY", f"{heap_mb}m"),
        "spark.driver.extraJavaOptions": (
            "-XX:+IgnoreUnrecognizedVMOptions -XX:+UseParallelGC -XX:+UseTransparentHugePages -Xss4m "
            f'-XX:InitialRAMPercentage=5 -XX:MetaspaceSize=400m {young_options} "-Djava.io.tmpdir={tmpdir}"'
        ),
    }
