"""The operations that a statistical method may request from an engine.

Data is held in hash partitions, as records of arrays. A *kernel* is a plain function of one partition's
records. It returns a record that stays in the partition, a `ShuffleOutput` that is sent to other partitions,
or a tuple of these; its return annotation declares which. The records that a partition receives are
concatenated in the order of their senders.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from inspect import signature
from itertools import pairwise
from math import ceil
from typing import Any, Generic, Literal, Self, TypeVar, get_args, get_origin

import numpy as np
import pyarrow as pa

from hcf_spark.engine.batches import Batches
from hcf_spark.engine.table import ResultTable
from hcf_spark.schema import Field, build_arrow_schema
from hcf_spark.stats.als import AlsParameters
from hcf_spark.stats.ragged import Groups
from hcf_spark.stats.records import Record

R = TypeVar("R", bound=Record)
Kernel = Callable[..., Any]


@dataclass(frozen=True)
class PartitionedDataset(Generic[R]):
    """At most one record per partition, in the engine's own representation."""

    data: Any


@dataclass(frozen=True)
class ShuffleOutput(Generic[R]):
    """A record whose rows `bounds[k]:bounds[k + 1]` are sent to partition k."""

    record: R
    bounds: np.ndarray

    def split(self) -> Iterator[R]:
        return (self.record.take(slice(start, stop)) for start, stop in pairwise(self.bounds))


@dataclass(frozen=True)
class Partition:
    """The partition in which a kernel runs. A kernel receives it if it has a parameter `partition`."""

    index: int
    count: int

    def to_global_index(self, local_index: np.ndarray) -> np.ndarray:
        """Return indices that are unique over all partitions, and equal `index` modulo `count`."""
        return (local_index * self.count + self.index).astype(np.int32)

    def to_local_index(self, global_index: np.ndarray) -> np.ndarray:
        return global_index // self.count

    def shuffle(self, record: R, key: np.ndarray) -> ShuffleOutput[R]:
        """Send each row to partition `key` modulo `count`. A global index returns to its own partition."""
        destinations = Groups(key % self.count, self.count)
        return ShuffleOutput(record.take(destinations.order()), np.r_[0, destinations.counts.cumsum()])

    def find_bounds(self, destination: np.ndarray) -> np.ndarray:
        """Return `ShuffleOutput.bounds` for rows that are already sorted by `destination`."""
        return np.searchsorted(destination, np.arange(self.count + 1))


class Triples(Record):
    """Ratings to factorize. Disjoint copies share a call, with ids of global index × copy count + copy."""

    user: np.ndarray
    item: np.ndarray
    rating: np.ndarray


class Factors(Record):
    """A row for each id that occurred in a fit, in the partition that owns the id."""

    local_index: np.ndarray
    copy: np.ndarray
    factors: np.ndarray

    @classmethod
    def from_ids(cls, ids: np.ndarray, factors: np.ndarray, copies: range, partition: Partition) -> Self:
        global_index, copy = np.divmod(ids, len(copies))
        return cls(partition.to_local_index(global_index), (copies.start + copy).astype(np.int8), factors)


def to_dense_factors(
    fitted: Factors | None, row_count: int, rank: int, copy: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return one copy's factors for every local index, zero if it was not fitted, and the mask of the fitted."""
    factors, is_fitted = np.zeros((row_count, rank), np.float32), np.zeros(row_count, bool)
    if fitted:
        rows = fitted.copy == copy
        factors[fitted.local_index[rows]], is_fitted[fitted.local_index[rows]] = fitted.factors[rows], True
    return factors, is_fitted


AnyDataset = PartitionedDataset[Any]


class Engine(ABC):
    """A kernel runs in each partition that holds its first input. Another input that is absent there is None."""

    name: Literal["spark", "driver"]
    partition_count: int

    @abstractmethod
    def add_hashes(self, rows: Batches, columns: Sequence[str]) -> Batches:
        """Add `<column>_hash` for each text column: its signed XXH64 with seed 42, as Spark's `xxhash64`."""

    @abstractmethod
    def partition_rows(
        self, kernel: Kernel, rows: Batches, key: str, **inputs: AnyDataset
    ) -> list[AnyDataset]:
        """Like `materialize_all`, for a kernel whose parameter `rows` is an Arrow table.

        A partition receives, in any order, the rows whose integer column `key` equals its index modulo the count.
        """

    @abstractmethod
    def materialize_all(self, kernel: Kernel, **inputs: AnyDataset) -> list[AnyDataset]:
        """Compute and store all outputs of a kernel."""

    @abstractmethod
    def map_partitions(
        self, kernel: Callable[..., R | ShuffleOutput[R]], **inputs: AnyDataset
    ) -> PartitionedDataset[R]:
        """Return a kernel's single output. It may be computed lazily, so read it only once."""

    @abstractmethod
    def take_partitions(self, dataset: PartitionedDataset[R], count: int) -> PartitionedDataset[R]:
        """Keep the first `count` partitions."""

    @abstractmethod
    def union(self, *datasets: PartitionedDataset[R]) -> PartitionedDataset[R]:
        """Concatenate each partition's records, in the order of the arguments."""

    @abstractmethod
    def collect(self, dataset: PartitionedDataset[R]) -> R:
        """Return small records on the driver, concatenated in the order of their partitions."""

    @abstractmethod
    def factorize(
        self, ratings: PartitionedDataset[Triples], id_count: int, als: AlsParameters, copies: range
    ) -> tuple[PartitionedDataset[Factors], PartitionedDataset[Factors]]:
        """Return the factors of evaluators and of items, of which one copy has about `id_count` together."""

    @abstractmethod
    def limit_iterations(self, requested: int) -> int:
        """Return how many of the `requested` ALS iterations the engine can run."""

    @abstractmethod
    def create_table(
        self, fields: tuple[Field, ...], kernel: Callable[..., Mapping[str, Any]], /, **inputs: AnyDataset
    ) -> ResultTable:
        """Return a table that outlives the engine, from a kernel that returns columns. NaN becomes null."""

    @abstractmethod
    def open_temporary_scope(self) -> AbstractContextManager[Self]:
        """Return an engine on the same partitions, whose materialized records are deleted on exit."""

    def materialize(
        self, kernel: Callable[..., R | ShuffleOutput[R]], **inputs: AnyDataset
    ) -> PartitionedDataset[R]:
        """Compute and store a kernel's single output."""
        return self.materialize_all(kernel, **inputs)[0]

    def sample(self, kernel: Callable[..., R], population: int, size: int, **inputs: AnyDataset) -> R:
        """Collect about `size` of `population` rows, from as few partitions as hold them.

        The kernel receives its `quota` of rows. Evaluators and items are in hash order, so any prefix is a sample.
        """
        count = min(self.partition_count, ceil(self.partition_count * size / max(population, 1)))
        sampled = {name: self.take_partitions(dataset, count) for name, dataset in inputs.items()}
        quota = size if population <= size else ceil(size / count)
        return self.collect(self.map_partitions(partial(kernel, quota=quota), **sampled))


def find_shuffle_outputs(kernel: Kernel) -> list[bool]:
    """Return, for each output of a kernel, whether it is a `ShuffleOutput`."""
    annotation = signature(kernel).return_annotation
    outputs = get_args(annotation) if get_origin(annotation) is tuple else [annotation]
    return [get_origin(output) is ShuffleOutput for output in outputs]


def call_kernel(kernel: Kernel, partition: Partition, inputs: dict[str, Any]) -> tuple[Any, ...]:
    """Return a kernel's outputs in one partition; none if its first input is absent."""
    if next(iter(inputs.values())) is None:
        return ()
    result = kernel(
        **inputs, **({"partition": partition} if "partition" in signature(kernel).parameters else {})
    )
    return result if isinstance(result, tuple) else (result,)


def concatenate_inputs(records: list[Any]) -> Any:
    """Concatenate the records or Arrow tables that a partition received. Return None if there are none."""
    if not records:
        return None
    return pa.concat_tables(records) if isinstance(records[0], pa.Table) else records[0].join(records)


def split_rows(rows: pa.Table, key: str, partition_count: int) -> dict[int, pa.Table]:
    """Return the rows of each non-empty partition, by the integer column `key` modulo `partition_count`."""
    groups = Groups(rows[key].to_numpy() % partition_count, partition_count)
    rows, starts = rows.take(groups.order()), groups.counts.cumsum() - groups.counts
    return {
        int(index): rows.slice(starts[index], groups.counts[index]) for index in np.flatnonzero(groups.counts)
    }


def build_arrow_table(columns: Mapping[str, Any], fields: tuple[Field, ...]) -> pa.Table:
    """Cast `columns` to `fields`. A missing column is null, and a scalar fills its column."""
    schema = build_arrow_schema(fields)
    if unknown := columns.keys() - set(schema.names):
        raise KeyError(f"the table has no column {min(unknown)}")
    row_count = len(columns[schema.names[0]])

    def build_column(field: pa.Field) -> pa.Array:
        values = columns.get(field.name)
        if isinstance(values, np.ndarray):
            values = pa.array(values, from_pandas=True)
        if isinstance(values, pa.Array):
            return values.cast(field.type)
        return pa.repeat(pa.scalar(values, field.type), row_count)

    return pa.table(list(map(build_column, schema)), schema=schema)
