"""The engine for tables that fit in memory: kernels run in threads of the driver's process.

The `data` of a dataset is a list with the records that each partition has received.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
from xxhash import xxh64_intdigest

from hcf_spark.engine.batches import ArrowBatches, Batches
from hcf_spark.engine.interface import (
    AnyDataset,
    Engine,
    Factors,
    Kernel,
    Partition,
    PartitionedDataset,
    R,
    ShuffleOutput,
    Triples,
    build_arrow_table,
    call_kernel,
    concatenate_inputs,
    find_shuffle_outputs,
    split_rows,
)
from hcf_spark.engine.table import ArrowTable
from hcf_spark.schema import Field, build_arrow_schema
from hcf_spark.stats.als import AlsParameters, FittedFactors, fit_als

_SPARK_HASH_SEED = 42
_SPLIT_ROWS = 500_000  # rows that one thread sorts by partition at a time


@dataclass
class DriverEngine(Engine):
    partition_count: int
    thread_count: int = field(default_factory=pa.cpu_count)
    use_processes: bool = False  # for kernels that hold the interpreter lock, as DoubleML's do
    name = "driver"

    def add_hashes(self, rows: Batches, columns: Sequence[str]) -> ArrowBatches:
        assert isinstance(rows, ArrowBatches)
        table = rows.table
        for name, hashes in zip(columns, self._map(_hash_text, table.select(columns).columns), strict=True):
            table = table.append_column(f"{name}_hash", hashes)
        return ArrowBatches(table)

    def partition_rows(
        self, kernel: Kernel, rows: Batches, key: str, **inputs: AnyDataset
    ) -> list[AnyDataset]:
        assert isinstance(rows, ArrowBatches)
        slices = (rows.table.slice(start, _SPLIT_ROWS) for start in range(0, len(rows.table), _SPLIT_ROWS))
        splits = self._map(partial(split_rows, key=key, partition_count=self.partition_count), slices)
        received = [
            [split[index] for split in splits if index in split] for index in range(self.partition_count)
        ]
        return self.materialize_all(kernel, rows=PartitionedDataset(received), **inputs)

    def materialize_all(self, kernel: Kernel, **inputs: AnyDataset) -> list[AnyDataset]:
        outputs: list[list[list[Any]]] = [
            [[] for _ in range(self.partition_count)] for _ in find_shuffle_outputs(kernel)
        ]
        for sender, results in enumerate(self._run_kernel(kernel, inputs)):
            for received, result in zip(outputs, results, strict=False):
                is_shuffled = isinstance(result, ShuffleOutput)
                for receiver, record in enumerate(result.split()) if is_shuffled else [(sender, result)]:
                    received[receiver].append(record)
        return list(map(PartitionedDataset, outputs))

    def map_partitions(
        self, kernel: Callable[..., R | ShuffleOutput[R]], **inputs: AnyDataset
    ) -> PartitionedDataset[R]:
        return self.materialize(kernel, **inputs)

    def take_partitions(self, dataset: PartitionedDataset[R], count: int) -> PartitionedDataset[R]:
        return PartitionedDataset(dataset.data[:count] + [[]] * (self.partition_count - count))

    def union(self, *datasets: PartitionedDataset[R]) -> PartitionedDataset[R]:
        by_partition = zip(*(dataset.data for dataset in datasets), strict=True)
        return PartitionedDataset(
            [[record for records in lists for record in records] for lists in by_partition]
        )

    def collect(self, dataset: PartitionedDataset[R]) -> R:
        return concatenate_inputs([record for records in dataset.data for record in records])

    def factorize(
        self, ratings: PartitionedDataset[Triples], id_count: int, als: AlsParameters, copies: range
    ) -> tuple[PartitionedDataset[Factors], PartitionedDataset[Factors]]:
        triples, copy_count = self.collect(ratings), len(copies)

        def fit_copy(copy: int) -> list[FittedFactors]:
            rows = (
                triples.take(np.flatnonzero(triples.user % copy_count == copy)) if copy_count > 1 else triples
            )
            user, item = rows.user // copy_count, rows.item // copy_count
            fit = fit_als(
                user, item, rows.rating, replace(als, seed=als.seed * copy_count + copy), self.thread_count
            )
            return [FittedFactors(ids * copy_count + copy, factors) for ids, factors in fit]

        def shuffle_to_owners(fits: Iterable[FittedFactors]) -> PartitionedDataset[Factors]:
            ids, factors = map(np.concatenate, zip(*fits, strict=True))
            partition = Partition(0, self.partition_count)
            output = partition.shuffle(Factors.from_ids(ids, factors, copies, partition), ids // copy_count)
            return PartitionedDataset([[record] for record in output.split()])

        users, items = zip(*map(fit_copy, range(copy_count)), strict=True)
        return shuffle_to_owners(users), shuffle_to_owners(items)

    def limit_iterations(self, requested: int) -> int:
        return requested

    def create_table(
        self, fields: tuple[Field, ...], kernel: Callable[..., Mapping[str, Any]], /, **inputs: AnyDataset
    ) -> ArrowTable:
        results = self._run_kernel(kernel, inputs)
        tables = [build_arrow_table(columns, fields) for outputs in results for columns in outputs]
        return ArrowTable(pa.concat_tables(tables or [build_arrow_schema(fields).empty_table()]))

    def open_temporary_scope(self) -> AbstractContextManager[Self]:
        return nullcontext(self)

    def _run_kernel(self, kernel: Kernel, inputs: dict[str, AnyDataset]) -> list[tuple[Any, ...]]:
        count = self.partition_count
        tasks = [
            (Partition(index, count), {name: dataset.data[index] for name, dataset in inputs.items()})
            for index in range(count)
        ]
        if self.use_processes:
            from joblib import Parallel, delayed

            return Parallel(min(self.thread_count, count))(
                delayed(_run_task)(kernel, *task) for task in tasks
            )
        return self._map(lambda task: _run_task(kernel, *task), tasks)

    def _map(self, function: Callable[[Any], Any], arguments: Iterable[Any]) -> list[Any]:
        with ThreadPoolExecutor(self.thread_count) as pool:
            return list(pool.map(function, arguments))


def _run_task(kernel: Kernel, partition: Partition, received: dict[str, list[Any]]) -> tuple[Any, ...]:
    return call_kernel(
        kernel, partition, {name: concatenate_inputs(records) for name, records in received.items()}
    )


def _hash_text(text: pa.ChunkedArray) -> pa.Array:
    encoded = text.cast(pa.large_binary()).dictionary_encode().combine_chunks()
    hashes = [xxh64_intdigest(value, _SPARK_HASH_SEED) for value in encoded.dictionary.to_pylist()]
    return pa.array(np.array(hashes, np.uint64).view(np.int64)).take(encoded.indices)
