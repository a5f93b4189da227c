"""The time span of the ratings, robust to stray dates such as a mistyped year."""

import numpy as np
import pandas as pd

_SECONDS_PER_DAY = 86_400
_MAX_STRAY_SHARE = 0.01  # of the ratings, in each tail
_MAX_GAP_RATIO = 3  # to the longest gap between the central dates
_MAX_GAP_SHARE = 0.1  # of the range of the central dates


def summarize_days(times: np.ndarray) -> np.ndarray:
    """Return a row for each day of `times` (Unix seconds): its count, first time and last time."""
    return pd.Series(times).groupby(times // _SECONDS_PER_DAY).agg(["size", "min", "max"]).to_numpy(float)


def find_time_span(days: np.ndarray) -> tuple[float, float, int]:
    """Return the first and last time that is not stray, and the number of stray dates.

    `days` concatenates results of `summarize_days`. A date is stray if it lies in a tail, beyond a gap that
    exceeds both `_MAX_GAP_RATIO` and `_MAX_GAP_SHARE`. Without `days`, the first time is after the last.
    """
    if not len(days):
        return np.inf, -np.inf, 0
    count, first, last = days[days[:, 1].argsort()].T
    day, shares = first // _SECONDS_PER_DAY, count.cumsum() / count.sum()
    low, high = shares.searchsorted([_MAX_STRAY_SHARE, 1 - _MAX_STRAY_SHARE])
    gaps = np.diff(day, prepend=day[0])
    max_gap = max(
        _MAX_GAP_RATIO * gaps[low + 1 : high + 1].max(initial=1), _MAX_GAP_SHARE * (day[high] - day[low])
    )
    cluster = np.cumsum(gaps > max_gap)
    is_stray = cluster != cluster[low]
    return first[~is_stray].min(), last[~is_stray].max(), int(count[is_stray].sum())
