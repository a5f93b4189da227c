"""The check that executors can import this version of the package."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from hcf_spark.errors import PlatformError
from hcf_spark.spark.failures import extract_cause
from hcf_spark.spark.platform import get_platform
from hcf_spark.version import __version__

_LIBRARIES = ("numpy", "scipy", "pandas", "pyarrow", "pydantic", "yaml")
_REMEDY = (
    f"install hcf-spark {__version__} on every machine of the cluster, "
    "or point `spark.pyspark.python` at a Python that has it"
)


def prepare_executors(spark: SparkSession, needs: tuple[str, ...] = ()) -> None:
    """Upload the package if the executors lack it. Its libraries, and those in `needs`, must be installed."""
    platform = get_platform(spark)
    if platform.workers_share_package:
        return
    if platform.has_shared_disk and "PYSPARK_PYTHON" not in os.environ:
        spark.sparkContext.pythonExec = sys.executable  # the default is the first python3 on PATH
    version, *missing_modules = _probe_executor(spark, (*_LIBRARIES, *needs))
    if missing_modules:
        raise PlatformError(f"the executors' Python lacks {', '.join(missing_modules)}: {_REMEDY}")
    if not version:
        _upload_package(spark)
        (version,) = _probe_executor(spark, ())
    if version != __version__:
        installed = f"hcf-spark {version}" if version else "no hcf-spark"
        raise PlatformError(f"the executors have {installed}: {_REMEDY}")


def _probe_executor(spark: SparkSession, modules: tuple[str, ...]) -> list[str]:
    """Return an executor's package version (empty if not installed), followed by the `modules` it lacks."""

    def inspect_environment() -> list[str]:  # nested, so that it is pickled by value
        from importlib import import_module
        from importlib.util import find_spec

        version = getattr(import_module("hcf_spark"), "__version__", "") if find_spec("hcf_spark") else ""
        return [version, *(name for name in modules if find_spec(name) is None)]

    column = F.udf(inspect_environment, "array<string>", useArrow=False)()
    try:
        return spark.range(1, numPartitions=1).select(column).collect()[0][0]
    except Exception as error:  # no such interpreter, another minor version, or one that cannot load PySpark
        match = re.search(r"Cannot run program .*|ModuleNotFoundError: .*", str(error))
        cause = match[0] if match else extract_cause(error).rstrip(".")
        raise PlatformError(f"Python does not run on the executors ({cause}): {_REMEDY}") from error


def _upload_package(spark: SparkSession) -> None:
    def create_archive(directory: str) -> str:
        return shutil.make_archive(f"{directory}/hcf_spark", "zip", Path(__file__).parents[2], "hcf_spark")

    if get_platform(spark).has_jvm:  # Spark serves the file to executors that join later, until it stops
        spark.sparkContext.addPyFile(create_archive(spark.sparkContext._temp_dir))
    else:
        with tempfile.TemporaryDirectory() as directory:
            spark.addArtifacts(create_archive(directory), pyfile=True)
