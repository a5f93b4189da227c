"""Exact distributed ranks and Benjamini–Hochberg q-values, without collecting values to the driver.

Values are range-partitioned. Each sender adds two sentinels per range, which count its values below and above it, so
that a partition can compute global ranks. The lower sentinel returns with the range's minimum q-value, which
completes the cumulative minimum of the lower ranges.

`values` has shape (rows, families), with NaN for entries that are not ranked.
"""

import numpy as np

from hcf_spark.engine.interface import Partition, ShuffleOutput
from hcf_spark.stats.records import Record


class RankRequest(Record):
    sender: np.ndarray
    row: np.ndarray  # -1 for a sentinel
    family: np.ndarray
    value: np.ndarray
    count: np.ndarray


class RankResponse(Record):
    row: np.ndarray
    family: np.ndarray
    rank: np.ndarray  # from 1; ties share the lowest
    q: np.ndarray


def partition_by_range(values: np.ndarray, partition: Partition) -> ShuffleOutput[RankRequest]:
    """Shuffle `values`, which lie in [0, 1], to one equal-width range per partition."""
    parts, destinations, ranges = [], [], np.arange(partition.count)
    for family, column in enumerate(values.T):
        row = np.flatnonzero(~np.isnan(column))
        destination = np.minimum(column[row] * partition.count, partition.count - 1).astype(int)
        range_counts = np.bincount(destination, minlength=partition.count)
        count = np.r_[
            np.ones(len(row)), range_counts.cumsum() - range_counts, len(row) - range_counts.cumsum()
        ].astype(np.int32)
        value = np.r_[column[row], np.repeat([-np.inf, np.inf], partition.count)]
        row = np.r_[row, np.full(2 * partition.count, -1)].astype(np.int32)
        parts.append(
            RankRequest(
                np.full_like(row, partition.index), row, np.full(len(row), family, np.int8), value, count
            )
        )
        destinations.append(np.r_[destination, ranges, ranges])
    return partition.shuffle(RankRequest.join(parts), np.concatenate(destinations))


def rank_range(requests: RankRequest, partition: Partition) -> ShuffleOutput[RankResponse]:
    requests = requests.take(np.lexsort([requests.value, requests.family]))
    rank, q = np.empty(len(requests.row), np.int64), np.empty(len(requests.row))
    for family in np.unique(requests.family):
        rows = requests.family == family
        value, cumulative_count = requests.value[rows], np.cumsum(requests.count[rows], dtype=np.int64)
        rank[rows] = cumulative_count[np.searchsorted(value, value)]
        scaled = np.where(requests.row[rows] < 0, np.inf, value) * (
            cumulative_count.max(initial=1) / np.maximum(cumulative_count, 1)
        )
        q[rows] = np.minimum.accumulate(scaled[::-1])[::-1]
    return partition.shuffle(RankResponse(requests.row, requests.family, rank, q), requests.sender)


def extract_q_values(shape: tuple[int, ...], response: RankResponse) -> np.ndarray:
    q = np.empty(len(response.q))
    for family in range(shape[1]):
        rows = response.family == family
        q[rows] = np.minimum.accumulate(response.q[rows][::-1])[::-1]
    return _scatter_values(shape, response, np.minimum(q, 1))


def extract_ranks(shape: tuple[int, ...], response: RankResponse) -> np.ndarray:
    return _scatter_values(shape, response, response.rank)


def _scatter_values(shape: tuple[int, ...], response: RankResponse, values: np.ndarray) -> np.ndarray:
    matrix, is_value = np.full(shape, np.nan), response.row >= 0
    matrix[response.row[is_value], response.family[is_value]] = values[is_value]
    return matrix
