"""Time the alternative to hcf-spark: MLlib ALS, and DoubleML for each evaluator. Prints one line of JSON.

    python benchmarks/peers.py RATINGS.parquet [--rank 16] [--fit-only]

`fit_seconds` is one warm MLlib fit of the cached table. `total_seconds` is an extrapolation: one such fit for
each of the paper's 10 folds, plus DoubleML's time on a sample of evaluators, scaled to all testable evaluators
and divided by the number of cores.
"""

import argparse
import json
import os
from statistics import fmean
from time import perf_counter

import numpy as np
import pandas as pd
from doubleml import DoubleMLData, DoubleMLPLR
from pyspark.ml.recommendation import ALS
from pyspark.sql import functions as F
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from hcf_spark.spark.session import get_session

FOLD_COUNT = 10
SAMPLED_EVALUATOR_COUNT = 24
WARM_UP_ROW_COUNT = 1_000_000


def time_doubleml(rows: pd.DataFrame) -> float:
    """Return the seconds of one evaluator's partially linear model, with the paper's learners."""
    start = perf_counter()
    data = DoubleMLData.from_arrays(np.stack(rows.features), rows.rating.to_numpy(), rows.treated.to_numpy())
    forest = RandomForestRegressor(n_estimators=100, max_depth=5, max_features=20, min_samples_leaf=2)
    DoubleMLPLR(data, forest, LogisticRegression(), n_folds=5).fit()
    return perf_counter() - start


def measure_peers(path: str, rank: int, fit_only: bool) -> dict[str, float]:
    ratings = get_session().read.parquet(path).select("evaluator", "item", "rating", "treated").cache()
    als = ALS(rank=rank, regParam=0.1, seed=0, userCol="evaluator")
    als.fit(ratings.sample(min(1.0, WARM_UP_ROW_COUNT / ratings.count()), seed=0))
    start = perf_counter()
    model = als.fit(ratings)
    fit_seconds = perf_counter() - start
    if fit_only:
        return {"fit_seconds": fit_seconds}

    counts = ratings.groupBy("evaluator").agg(F.count("*").alias("n"), F.sum("treated").alias("n_treated"))
    testable = counts.where("n >= 20 AND n_treated >= 5 AND n - n_treated >= 5")
    sample = ratings.join(
        testable.orderBy(F.xxhash64("evaluator")).limit(SAMPLED_EVALUATOR_COUNT), "evaluator"
    )
    rows = sample.join(model.itemFactors.withColumnRenamed("id", "item"), "item").toPandas()
    with threadpool_limits(1):
        evaluator_seconds = fmean(time_doubleml(group) for _, group in rows.groupby("evaluator"))
    return {
        "fit_seconds": fit_seconds,
        "doubleml_seconds_per_evaluator": evaluator_seconds,
        "total_seconds": FOLD_COUNT * fit_seconds + evaluator_seconds * testable.count() / os.cpu_count(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path")
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--fit-only", action="store_true", help="skip DoubleML")
    print(json.dumps(measure_peers(**vars(parser.parse_args()))))
