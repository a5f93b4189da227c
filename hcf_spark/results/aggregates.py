"""Descriptive statistics of the estimates, aggregated per partition and combined on the driver."""

from collections.abc import Sequence
from dataclasses import astuple
from enum import IntEnum, auto

import numpy as np

from hcf_spark.stats.descriptive import describe_moments, summarize_values
from hcf_spark.stats.records import Record
from hcf_spark.summary import Estimates

_MEDIAN_SAMPLE_SIZE = 100_000


class Measure(IntEnum):
    THETA = auto()
    NAIVE = auto()
    OVERLAP = auto()
    RATINGS = auto()
    FLAGGED_SIZE = auto()


class EstimateAggregates(Record):
    key: np.ndarray  # trait and measure
    moments: np.ndarray
    flagged: np.ndarray  # positive, and negative
    sample_key: np.ndarray
    sample: np.ndarray


def aggregate_estimates(
    trait: int, measure: Measure, values: np.ndarray, flagged: np.ndarray, partition_count: int
) -> EstimateAggregates:
    """Aggregate `values`, which must be in hash order so that a prefix is a random sample. NaN is skipped."""
    values, flagged = values[~np.isnan(values)], flagged[~np.isnan(values)]
    key, sample = [[trait, measure]], values[: _MEDIAN_SAMPLE_SIZE // partition_count + 1].astype(float)
    flags = [np.sum(flagged & (values > 0)), np.sum(flagged & (values < 0))]
    return EstimateAggregates(
        np.array(key),
        np.array([summarize_values(values)], float),
        np.array([flags]),
        np.repeat(key, len(sample), 0),
        sample,
    )


def describe_estimates(
    aggregates: EstimateAggregates | None, traits: Sequence[int], measure: Measure
) -> Estimates | None:
    """Return the statistics of `measure` over `traits`, or None if there are no values."""
    if aggregates is None:
        return None
    rows, sample = (
        np.isin(key[:, 0], traits) & (key[:, 1] == measure) for key in (aggregates.key, aggregates.sample_key)
    )
    if not sample.any():
        return None
    spread = describe_moments(aggregates.moments[rows], aggregates.sample[sample])
    return Estimates(*astuple(spread), *map(int, aggregates.flagged[rows].sum(0)))  # type: ignore[call-arg]
