"""Whole audits on the two engines."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from hcf_spark import EvaluatorBias
from hcf_spark.engine.driver import DriverEngine
from hcf_spark.engine.interface import PartitionedDataset
from hcf_spark.methods.honest import factorize, is_control
from hcf_spark.simulate.marketplace import Marketplace
from hcf_spark.simulate.score import score
from hcf_spark.spark.engine import SparkEngine
from hcf_spark.stats.als import AlsParameters


@pytest.fixture(scope="module")
def world():
    return Marketplace(seed=11, ratings=30_000, evaluators=300, items=400, effect=-1.2, regions=4).world()


def test_given_the_same_factors_the_engines_agree(spark, world, monkeypatch):
    fits, factorize_on_spark = [], SparkEngine.factorize

    def record_factors(engine, *arguments):
        fit = factorize_on_spark(engine, *arguments)
        by_partition = [
            [
                [engine.collect(PartitionedDataset(factors.data.where(f"receiver = {index}")))]
                for index in range(3)
            ]
            for factors in fit
        ]
        fits.append(list(map(PartitionedDataset, by_partition)))
        return fit

    settings = {"rank": 8, "folds": 2, "iterations": 6, "parallelism": 3, "group_by": "region"}
    settings |= {"cluster": "item", "time": "day", "period": "quarter"}
    ratings = world.ratings.assign(day=lambda t: 1_767_225_600 + 86_400 * ((7 * t.evaluator + t.item) % 365))
    shuffled = spark.createDataFrame(ratings.sample(frac=1, random_state=0)).repartition(5)
    monkeypatch.setattr(SparkEngine, "factorize", record_factors)
    on_spark = EvaluatorBias(engine="spark", **settings).fit(shuffled)
    monkeypatch.setattr(DriverEngine, "factorize", lambda *_: fits.pop(0))
    on_driver = EvaluatorBias(engine="driver", **settings).fit(ratings)

    assert (on_spark.summary.engine, on_driver.summary.engine) == ("spark", "driver")
    assert replace(on_spark.summary, engine="driver") == on_driver.summary
    assert on_spark.tables.keys() == on_driver.tables.keys()
    for name in on_spark.tables:
        assert getattr(on_spark, name).dtypes == getattr(on_driver, name).dtypes
        frames = (audit.to_pandas(name).drop(columns="run_id") for audit in (on_spark, on_driver))
        rows = (frame.sort_values(list(frame.columns[:2]), ignore_index=True) for frame in frames)
        pd.testing.assert_frame_equal(*rows, rtol=0, atol=1e-6)
    scores = score(on_spark.to_pandas(), world.truth)
    assert scores.coverage >= 0.92
    assert scores.power >= 0.6


@pytest.mark.exhaustive
def test_a_hundred_mllib_iterations_finish_and_leave_nothing_cached(spark, world):
    context, estimator = spark.sparkContext, EvaluatorBias(engine="spark")
    with estimator.open_inputs(world.ratings.head(2000)) as inputs:
        dataset, cached = inputs.build_dataset(estimator.settings), set(context._jsc.getPersistentRDDs())
        fit = factorize(dataset, AlsParameters(2, 0.1, 100, 0), is_control, lambda ratings, mask: ratings.y)
        assert np.isfinite(dataset.engine.collect(fit.evaluators).factors).all()
    assert set(context._jsc.getPersistentRDDs()) <= cached
    assert context.getCheckpointDir() is None
