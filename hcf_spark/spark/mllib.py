"""One MLlib ALS fit, within the platform's limits."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pyspark.sql import DataFrame

from hcf_spark.errors import PlatformError
from hcf_spark.spark.checkpoints import configure_checkpoints
from hcf_spark.spark.platform import get_platform
from hcf_spark.spark.workspace import Workspace
from hcf_spark.stats.als import AlsParameters


@contextmanager
def fit_mllib_als(
    workspace: Workspace, ratings: DataFrame, als: AlsParameters, block_count: int, id_count: int
) -> Iterator[tuple[DataFrame, DataFrame]]:
    """Yield the user and item factors (`id`, `features`). `id_count` bounds the number of users plus items."""
    from pyspark.ml.recommendation import ALS  # slow to import, and not needed on workers

    platform, size = get_platform(workspace.spark), id_count * (als.rank + 1) * 4
    if platform.max_model_bytes and size > platform.max_model_bytes:
        raise PlatformError(
            f"an ALS model of {id_count:,} ids at rank {als.rank} takes {size / 2**20:,.0f} MB, and this platform "
            f"allows {platform.max_model_bytes / 2**20:,.0f} MB: lower `rank`, set `engine` to `driver`, or use a "
            "session without Spark Connect, such as a dedicated Databricks cluster's"
        )
    learner = ALS(rank=als.rank, regParam=als.penalty, maxIter=als.iterations, seed=als.seed)
    with configure_checkpoints(workspace, als.iterations) as interval, ExitStack() as cleanup:
        # ALS disconnects after reading one row, at which a Python worker would print a traceback.
        if platform.prints_worker_output:
            cleanup.callback(ratings.persist().unpersist)
        model = learner.setNumBlocks(block_count).setCheckpointInterval(interval).fit(ratings)
        factors = model.userFactors, model.itemFactors
        try:
            yield factors
        finally:
            if platform.has_jvm:  # a Spark Connect server frees a model once the client drops its reference
                for frame in factors:
                    frame._jdf.queryExecution().analyzed().collectLeaves().head().rdd().unpersist(False)
