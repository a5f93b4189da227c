"""Preprocessed rows on Spark, collected for the driver engine."""

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from hcf_spark.engine.batches import ArrowBatches, Batches
from hcf_spark.spark.arrow import to_arrow
from hcf_spark.spark.batches import SparkBatches


def collect_prepared_rows(rows: Batches) -> ArrowBatches:
    """Collect the usable rows, and of the others only what describes their evaluators.

    A weekly window may set aside most of a long history, whose evaluators still get a row in `effects`.
    """
    assert isinstance(rows, SparkBatches)
    keys = [name for name in ("evaluator", "group", "reference") if name in rows.column_names]
    unusable = rows.frame.where("set_aside >= 0").groupBy(*keys)
    evaluators = to_arrow(unusable.agg(F.min("set_aside").alias("set_aside"), F.count("*").alias("count")))
    if "group" in keys:  # an evaluator's group is the one that most of their rows name
        evaluators = evaluators.take(np.repeat(np.arange(len(evaluators)), evaluators["count"].to_numpy()))
    tables = to_arrow(rows.frame.where("set_aside < 0")), evaluators.drop_columns("count")
    return ArrowBatches(pa.concat_tables(tables, promote_options="default"))
