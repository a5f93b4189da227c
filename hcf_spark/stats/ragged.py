"""Group-wise operations, and unequal groups as padded stacks for batched matrix products."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

_STACK_CELLS = 250_000  # small enough to stay in the CPU's cache
_MAX_PADDING = 1.25


@dataclass(frozen=True)
class Stack:
    """Groups of similar size. Padding repeats a row, and is False in the mask `real`."""

    members: np.ndarray  # (groups,)
    rows: np.ndarray  # (groups, size)
    real: np.ndarray  # (groups, size)

    def take(self, values: np.ndarray, indices: np.ndarray | None = None) -> np.ndarray:
        """Return each group's rows of `values`, or of `values[indices]`, with zeros for padding."""
        stacked = values.take(self.rows if indices is None else indices[self.rows], axis=0).astype(float)
        stacked[self._padding] = 0
        return stacked

    def put(self, target: np.ndarray, values: np.ndarray) -> None:
        target[self.rows[self.real]] = values[self.real]

    def demean(self, values: np.ndarray) -> np.ndarray:
        """Return stacked `values` minus their group mean. Padding stays zero."""
        columns = np.atleast_3d(values)
        demeaned = columns - self._mean_weights @ columns
        demeaned[self._padding] = 0
        return demeaned.reshape(values.shape)

    @cached_property
    def _mean_weights(self) -> np.ndarray:
        return (self.real / self.real.sum(1, keepdims=True))[:, None]

    @cached_property
    def _padding(self) -> tuple[np.ndarray, ...]:
        return np.nonzero(~self.real)


class Groups:
    """Rows grouped by integer `codes` from 0 to `size` − 1."""

    def __init__(self, codes: np.ndarray, size: int) -> None:
        self.codes = codes.astype(np.intp, copy=False)
        self.size = size
        self.counts = np.bincount(self.codes, minlength=size)

    def sum(self, values: np.ndarray) -> np.ndarray:
        if values.ndim == 2:
            return np.array([self.sum(column) for column in values.T]).reshape(values.shape[1], self.size).T
        return np.bincount(self.codes, values, self.size).astype(float, copy=False)

    def mean(self, values: np.ndarray, ridge: float = 0.0, mask: np.ndarray | None = None) -> np.ndarray:
        """Return sum / (count + `ridge`) of the rows in `mask`, per group; 0 for an empty group."""
        values, counts = (values, self.counts) if mask is None else (values * mask, self.sum(mask))
        return (self.sum(values).T / np.maximum(counts + ridge, 1e-12)).T

    def demean(self, values: np.ndarray) -> np.ndarray:
        return values - self.mean(values)[self.codes]

    def order(self) -> np.ndarray:
        """Return row indices sorted by group. NumPy uses radix sort for codes of up to 16 bits."""
        return np.argsort(self.codes.astype(np.min_scalar_type(self.size)), kind="stable")

    def stacks(self, width: int) -> Iterator[Stack]:
        """Yield all non-empty groups, in stacks sized for `width` columns."""
        order = self.order()
        starts = np.cumsum(self.counts) - self.counts
        by_size = np.argsort(self.counts, kind="stable")
        sizes = self.counts[by_size]
        first = int(np.searchsorted(sizes, 1))
        while first < self.size:
            capacity = max(1, _STACK_CELLS // (width * max(int(sizes[first]), width)))
            last = min(first + capacity, np.searchsorted(sizes, sizes[first] * _MAX_PADDING, side="right"))
            members, position = by_size[first:last], np.arange(sizes[last - 1])
            real = position < sizes[first:last, None]
            yield Stack(members, order[starts[members, None] + position * real], real)
            first = int(last)


class Lookup:
    """A vectorized map from distinct integer keys to values. Unlike a pandas index, it is thread-safe."""

    def __init__(self, keys: ArrayLike, values: ArrayLike) -> None:
        order = np.argsort(keys)
        self.keys, self.values = (np.append(np.asarray(each, np.int64)[order], -1) for each in (keys, values))

    def get(self, keys: np.ndarray, missing: np.ndarray | int) -> np.ndarray:
        position = np.searchsorted(self.keys[:-1], keys)
        return np.where(
            (self.keys[position] == keys) & (position < len(self.keys) - 1), self.values[position], missing
        )


def nest_groups(outer: Groups, key: np.ndarray) -> tuple[Groups, Groups]:
    """Return the grouping of rows by (outer group, `key`), and of those inner groups by outer group."""
    key_code, keys = pd.factorize(key)
    codes, pairs = pd.factorize(outer.codes * len(keys) + key_code)
    return Groups(codes, len(pairs)), Groups(pairs // max(len(keys), 1), outer.size)


def matvec(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return the batched matrix-vector product."""
    return (matrices @ vectors[..., None])[..., 0]


def label_components(member: np.ndarray, hyperedge: np.ndarray, size: int) -> np.ndarray:
    """Return connected-component labels of `size` members, in the bipartite graph of (member, hyperedge)."""
    nodes = size + hyperedge.max(initial=-1) + 1
    graph = sparse.coo_array((np.ones(len(member), bool), (member, size + hyperedge)), (nodes, nodes))
    return connected_components(graph, directed=False)[1][:size]
