"""Checkpoints that truncate the lineage of an ALS fit, which otherwise overflows the JVM's stack."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

from pyspark.sql import SparkSession

from hcf_spark.errors import PlatformError
from hcf_spark.spark.platform import get_platform
from hcf_spark.spark.workspace import Workspace

# A default stack holds 18 iterations with fully optimized code, and not quite 10 without.
_DEFAULT_STACK_ITERATIONS, _LARGE_STACK_ITERATIONS = 8, 15
_NO_CHECKPOINTS = -1
_REMEDY = "set spark.checkpoint.dir on the Spark Connect server"
_DIRECTORY_LOCK = RLock()  # a SparkContext has one checkpoint directory for all threads


def limit_iterations(spark: SparkSession, iterations: int) -> int:
    """Return `iterations`, reduced to what the JVM's stack holds if the session cannot checkpoint."""
    limit, platform = _get_stack_limit(spark), get_platform(spark)
    if iterations <= limit or platform.has_jvm or platform.has_checkpoint_dir:
        return iterations
    logging.getLogger(__name__).warning(
        f"ALS gets {limit} iterations instead of {iterations}, since there is no checkpoint directory, so "
        f"estimates will differ slightly from a local run's. For all {iterations}, {_REMEDY}"
    )
    return limit


@contextmanager
def configure_checkpoints(workspace: Workspace, iterations: int) -> Iterator[int]:
    """Yield MLlib's checkpoint interval, with a checkpoint directory set for the block if one is needed."""
    spark, platform = workspace.spark, get_platform(workspace.spark)
    if iterations <= _get_stack_limit(spark):
        yield _NO_CHECKPOINTS
    elif platform.has_checkpoint_dir:
        yield _DEFAULT_STACK_ITERATIONS
    elif platform.has_jvm:
        with _DIRECTORY_LOCK, _ensure_checkpoint_directory(workspace):
            yield _DEFAULT_STACK_ITERATIONS
    elif iterations <= _LARGE_STACK_ITERATIONS:
        yield _NO_CHECKPOINTS  # an explicit `iterations`, which the server's stack may hold
    else:
        raise _build_directory_error(_REMEDY)


@contextmanager
def _ensure_checkpoint_directory(workspace: Workspace) -> Iterator[None]:
    spark = workspace.spark
    if spark.sparkContext.getCheckpointDir():
        yield
        return
    if workspace.in_catalog:
        raise _build_directory_error("set `scratch` to a directory or a volume")
    spark.sparkContext.setCheckpointDir(workspace.to_uri(workspace.create_path()))
    try:
        yield
    finally:
        spark._jsc.sc().setCheckpointDir(None)
        for rdd in spark._jsc.getPersistentRDDs().values():  # MLlib leaves its last checkpoint cached
            if (rdd.name() or "").startswith("itemFactors-"):
                rdd.unpersist(False)


def _build_directory_error(remedy: str) -> PlatformError:
    problem = f"more than {_LARGE_STACK_ITERATIONS} ALS iterations need a checkpoint directory"
    return PlatformError(f"{problem}: {remedy}, or lower `iterations`")


def _get_stack_limit(spark: SparkSession) -> int:
    return _LARGE_STACK_ITERATIONS if get_platform(spark).has_large_stacks else _DEFAULT_STACK_ITERATIONS
