"""Descriptive statistics from per-partition aggregates."""

import numpy as np

from hcf_spark.summary import Spread


def summarize_values(values: np.ndarray) -> list[float]:
    """Return count, mean, sum of squared deviations, minimum and maximum."""
    mean = values.mean() if len(values) else 0.0
    return [
        len(values),
        mean,
        np.square(values - mean).sum(),
        values.min(initial=np.inf),
        values.max(initial=-np.inf),
    ]


def describe_histogram(value: np.ndarray, frequency: np.ndarray) -> Spread:
    """Describe integer `value`s that occur with the given `frequency`."""
    order = np.argsort(value)
    value, frequency = value[order], frequency[order]
    count, mean = int(frequency.sum()), float(np.average(value, weights=frequency))
    middle = value[np.searchsorted(frequency.cumsum(), [(count + 1) // 2, count // 2 + 1])]
    sd = np.sqrt(frequency @ (value - mean) ** 2 / max(count - 1, 1))
    return Spread(count, mean, float(sd), float(value[0]), float(middle.mean()), float(value[-1]))


def describe_moments(moments: np.ndarray, sample: np.ndarray) -> Spread:
    """Combine rows of `summarize_values`. The median is that of `sample`."""
    counts, means, squares, minima, maxima = moments.T
    count, mean = int(counts.sum()), float(np.average(means, weights=counts))
    sd = float(np.sqrt((squares.sum() + counts @ (means - mean) ** 2) / max(count - 1, 1)))
    return Spread(count, mean, sd, float(minima.min()), float(np.median(sample)), float(maxima.max()))
