"""A table processed as Arrow record batches: the interface, and its implementation on the driver."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, reduce
from typing import Any, Literal, Self, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

T = TypeVar("T")
Transform: TypeAlias = Callable[[pa.RecordBatch], pa.RecordBatch]
Aggregation: TypeAlias = tuple[str, Literal["min", "max", "count", "count_distinct", "any_value"]]

_BATCH_ROWS = 2**17
_BATCH_CELLS = 2**21  # bounds the batches of a wide table


class Batches(ABC):
    """An unordered table that may be too large for the driver.

    The functions given to it must be picklable and accept an empty batch, and the schema of their output must
    depend only on the schema of their input. Summaries are small values that are merged with `+`.
    """

    @property
    @abstractmethod
    def column_names(self) -> list[str]: ...

    @abstractmethod
    def count_rows(self) -> int: ...

    @abstractmethod
    def select(self, indices: Sequence[int], names: Sequence[str] | None = None) -> Self:
        """Return the columns at `indices`, renamed to `names` if given."""

    @abstractmethod
    def map(self, transform: Transform) -> Self:
        """Apply `transform` lazily. Consecutive transforms run in one pass."""

    @abstractmethod
    def summarize(self, function: Callable[[pa.RecordBatch], T]) -> T:
        """Return the sum of `function` over the batches."""

    @abstractmethod
    def materialize(self, function: Callable[[pa.RecordBatch], tuple[pa.RecordBatch, T]]) -> tuple[Self, T]:
        """Run `function` once, now. Return the stored output batches and the sum of the summaries."""

    @abstractmethod
    def aggregate(self, key: str, aggregations: Mapping[str, Aggregation]) -> Self:
        """Return one row per value of `key`, with a column per aggregation. Aggregations skip nulls."""

    @abstractmethod
    def join(self, other: Self, key: str) -> Self:
        """Return the left join with `other`, whose values of `key` are unique and not null."""

    @abstractmethod
    def release(self) -> None:
        """Delete the temporary tables that this table reads. It cannot be used afterwards."""

    def select_names(self, names: Iterable[str]) -> Self:
        return self.select([self.column_names.index(name) for name in names])


class SqlBatches(Batches):
    """A table whose engine evaluates Spark SQL natively."""

    @abstractmethod
    def evaluate_expressions(self, definitions: list[tuple[str, str]], where: str | None) -> Self:
        """Add or replace the defined columns, and drop the rows that fail `where`."""


class ArrowBatches(Batches):
    """A table in the driver's memory, processed by a thread pool."""

    def __init__(self, table: pa.Table, transforms: tuple[Transform, ...] = ()) -> None:
        self._source = table
        self._transforms = transforms

    @cached_property
    def table(self) -> pa.Table:
        return pa.Table.from_batches(self._run(lambda batch: batch)) if self._transforms else self._source

    @property
    def column_names(self) -> list[str]:
        return apply_transforms(self._transforms, create_empty_batch(self._source.schema)).schema.names

    def count_rows(self) -> int:
        return self.summarize(len) if self._transforms else len(self._source)

    def select(self, indices: Sequence[int], names: Sequence[str] | None = None) -> Self:
        select = create_selection(indices, names or [self.column_names[index] for index in indices])
        return self.map(select) if self._transforms else type(self)(select(self._source))

    def map(self, transform: Transform) -> Self:
        return type(self)(self._source, (*self._transforms, transform))

    def summarize(self, function: Callable[[pa.RecordBatch], T]) -> T:
        return reduce(operator.add, self._run(function))

    def materialize(self, function: Callable[[pa.RecordBatch], tuple[pa.RecordBatch, T]]) -> tuple[Self, T]:
        batches, summaries = zip(*self._run(function), strict=True)
        return type(self)(pa.Table.from_batches(batches)), reduce(operator.add, summaries)

    def aggregate(self, key: str, aggregations: Mapping[str, Aggregation]) -> Self:
        inputs, requests = {key: self.table[key]}, []
        for name, (column, function) in aggregations.items():
            values = self.table[column]
            if function == "any_value":  # Arrow cannot aggregate nested types, so choose a row index
                values = pc.if_else(values.is_valid(), np.arange(len(values)), None)
            inputs[name] = values
            requests.append((name, "min" if function == "any_value" else function))
        groups = pa.table(inputs).group_by(key).aggregate(requests)
        outputs = {key: groups[key]} | {name: groups[f"{name}_{function}"] for name, function in requests}
        for name, (column, function) in aggregations.items():
            if function == "any_value":
                outputs[name] = self.table[column].take(outputs[name])
        return type(self)(pa.table(outputs))

    def join(self, other: Self, key: str) -> Self:
        left, right = self.table, other.table
        matches = right.drop_columns(key).take(pc.index_in(left[key], right[key]))
        return type(self)(pa.table(left.columns + matches.columns, left.column_names + matches.column_names))

    def release(self) -> None:
        """Do nothing: the memory is freed with the last reference."""

    def _run(self, function: Callable[[pa.RecordBatch], T]) -> list[T]:
        def process(table: pa.Table) -> T:
            return function(apply_transforms(self._transforms, combine_batches(table)))

        tables = list(group_batches(self._source.to_batches())) or [self._source]
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            return list(pool.map(process, tables))


def apply_transforms(transforms: Iterable[Transform], batch: pa.RecordBatch) -> pa.RecordBatch:
    for transform in transforms:
        batch = transform(batch)
    return batch


def create_empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch([pa.nulls(0, field.type) for field in schema], names=schema.names)


def create_selection(indices: Sequence[int], names: Sequence[str]) -> Callable[[Any], Any]:
    """Return a function that selects and renames columns of a batch or a table."""
    return lambda rows: rows.select(list(indices)).rename_columns(list(names))


def group_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Split large batches and group small ones, without copying, to amortize the cost of each call."""
    pending: list[pa.RecordBatch] = []
    row_count = 0
    for batch in batches:
        target = max(1, min(_BATCH_ROWS, _BATCH_CELLS // max(batch.num_columns, 1)))
        for start in range(0, len(batch), target):
            pending.append(batch.slice(start, target))
            row_count += len(pending[-1])
            if 2 * row_count >= target:
                yield pa.Table.from_batches(pending)
                pending, row_count = [], 0
    if pending:
        yield pa.Table.from_batches(pending)


def combine_batches(table: pa.Table) -> pa.RecordBatch:
    return table.combine_chunks().to_batches()[0] if len(table) else create_empty_batch(table.schema)
