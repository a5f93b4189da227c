"""The engine for large tables: MLlib's ALS, and kernels as grouped pandas UDFs.

Spark is slow to move a row per rating with a vector on it, and quick to move a few large byte strings. The
`data` of a dataset is therefore a DataFrame of (receiver, sender, payload), where both are partition indices.
"""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from math import ceil, sqrt
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from hcf_spark.engine.batches import Batches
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
    find_shuffle_outputs,
)
from hcf_spark.schema import Field, to_ddl
from hcf_spark.spark import tasks
from hcf_spark.spark.batches import SparkBatches
from hcf_spark.spark.checkpoints import limit_iterations
from hcf_spark.spark.mllib import fit_mllib_als
from hcf_spark.spark.table import SparkTable
from hcf_spark.spark.workspace import Workspace
from hcf_spark.stats.als import AlsParameters

MAX_DIRECT_PARTITIONS = 256  # up to this count, each partition sends a message to every other
_MAX_ITERATIONS = 15  # each is two stages, and more need checkpoints on every platform
_MESSAGE_SCHEMA = "receiver int, sender int, payload binary"
_TRIPLE_FIELDS = Field("user", "int", ""), Field("item", "int", ""), Field("rating", "float", "")


@dataclass
class SparkEngine(Engine):
    partition_count: int
    workspace: Workspace
    result_workspace: Workspace  # holds the tables of `create_table`
    scratch: str | None = None
    name = "spark"

    def add_hashes(self, rows: Batches, columns: Sequence[str]) -> SparkBatches:
        assert isinstance(rows, SparkBatches)
        hashes = (f"xxhash64({name}) AS {name}_hash" for name in columns)
        return SparkBatches(rows.frame.selectExpr("*", *hashes), self.workspace)

    def partition_rows(
        self, kernel: Kernel, rows: Batches, key: str, **inputs: AnyDataset
    ) -> list[AnyDataset]:
        assert isinstance(rows, SparkBatches)
        directory = self.workspace.create_shared_directory()
        messages = rows.frame.mapInArrow(
            partial(tasks.pack_rows, key, self.partition_count, directory), _MESSAGE_SCHEMA
        )
        outputs = self.materialize_all(kernel, rows=PartitionedDataset(messages), **inputs)
        if directory:
            shutil.rmtree(directory)
        return outputs

    def materialize_all(self, kernel: Kernel, **inputs: AnyDataset) -> list[AnyDataset]:
        outputs = self._run_kernel(kernel, inputs, self.workspace.create_shared_directory())
        outputs = self.workspace.materialize(outputs, packed=True)
        return [self._select_output(outputs, *output) for output in enumerate(find_shuffle_outputs(kernel))]

    def map_partitions(
        self, kernel: Callable[..., R | ShuffleOutput[R]], **inputs: AnyDataset
    ) -> PartitionedDataset[R]:
        return self._select_output(self._run_kernel(kernel, inputs, None), 0, *find_shuffle_outputs(kernel))

    def take_partitions(self, dataset: PartitionedDataset[R], count: int) -> PartitionedDataset[R]:
        is_whole = count == self.partition_count
        return dataset if is_whole else PartitionedDataset(dataset.data.where(f"receiver < {count}"))

    def union(self, *datasets: PartitionedDataset[R]) -> PartitionedDataset[R]:
        frames = (
            dataset.data.selectExpr("receiver", f"sender * {len(datasets)} + {index} AS sender", "payload")
            for index, dataset in enumerate(datasets)
        )
        return PartitionedDataset(reduce(lambda first, second: first.union(second), frames))

    def collect(self, dataset: PartitionedDataset[R]) -> R:
        rows = sorted(dataset.data.collect(), key=lambda row: (row.receiver, row.sender))
        return tasks.read_payloads([bytes(row.payload) for row in rows])

    def factorize(
        self, ratings: PartitionedDataset[Triples], id_count: int, als: AlsParameters, copies: range
    ) -> tuple[PartitionedDataset[Factors], PartitionedDataset[Factors]]:
        triples = self._create_frame(_TRIPLE_FIELDS, Triples.arrays, {"self": ratings})
        # Fewer blocks than partitions, since MLlib shuffles every factor once per block.
        block_count = min(ceil(self.partition_count / 2), ceil(5 * sqrt(self.partition_count)))
        with fit_mllib_als(self.workspace, triples, als, block_count, id_count * len(copies)) as (
            users,
            items,
        ):
            both = users.selectExpr("*", "false AS is_item").union(items.selectExpr("*", "true AS is_item"))
            rows = SparkBatches(both.selectExpr("*", f"id div {len(copies)} AS global_index"), self.workspace)
            user_factors, item_factors = self.partition_rows(
                partial(_pack_factors, copies), rows, "global_index"
            )
        return user_factors, item_factors

    def limit_iterations(self, requested: int) -> int:
        return limit_iterations(self.workspace.spark, min(requested, _MAX_ITERATIONS))

    def create_table(
        self, fields: tuple[Field, ...], kernel: Callable[..., Mapping[str, Any]], /, **inputs: AnyDataset
    ) -> SparkTable:
        return SparkTable(self.result_workspace.materialize(self._create_frame(fields, kernel, inputs)))

    @contextmanager
    def open_temporary_scope(self) -> Iterator[Self]:
        with Workspace(self.workspace.spark, self.scratch) as workspace:
            yield replace(self, workspace=workspace)

    def _run_kernel(self, kernel: Kernel, inputs: dict[str, AnyDataset], directory: Path | None) -> DataFrame:
        count = self.partition_count
        task = tasks.Task(kernel, tuple(inputs), count, count > MAX_DIRECT_PARTITIONS, directory)
        schema = "receiver int, sender int, " + ", ".join(f"{name} binary" for name in task.output_names)
        return self._apply_udf(_union_inputs(inputs), lambda messages: task.run(messages), schema)

    def _create_frame(
        self, fields: tuple[Field, ...], kernel: Kernel, inputs: dict[str, AnyDataset]
    ) -> DataFrame:
        task = tasks.Task(kernel, tuple(inputs), self.partition_count)
        return self._apply_udf(
            _union_inputs(inputs), lambda messages: task.build_rows(fields, messages), to_ddl(fields)
        )

    def _select_output(self, outputs: DataFrame, index: int, is_shuffled: bool) -> AnyDataset:
        messages = outputs.selectExpr("receiver", "sender", f"output_{index} AS payload").where(
            "payload IS NOT NULL"
        )
        if is_shuffled and (count := self.partition_count) > MAX_DIRECT_PARTITIONS:
            messages = self._apply_udf(
                messages, lambda received: tasks.merge_at_relay(count, received), _MESSAGE_SCHEMA
            )
        return PartitionedDataset(messages)

    def _apply_udf(self, messages: DataFrame, function: Callable[[Any], Any], schema: str) -> DataFrame:
        keyed = messages.selectExpr("*", f"{self._task_keys}[receiver % {self.partition_count}] AS task")
        # An explicit count stops adaptive execution from merging small, CPU-heavy groups into one task.
        groups = keyed.repartition(self.partition_count, "task").groupBy("task", "receiver")
        return groups.applyInPandas(function, schema)

    @cached_property
    def _task_keys(self) -> str:
        """A SQL array with one key for each of Spark's hash partitions. Plain indices would collide."""
        candidates = self.workspace.spark.range(30 * self.partition_count)
        keys = candidates.selectExpr("id", f"pmod(hash(id), {self.partition_count}) AS task")
        smallest = keys.coalesce(1).groupBy("task").min("id").collect()
        return f"array({', '.join(f'{key}L' for _, key in sorted(smallest))})"


def _union_inputs(inputs: dict[str, AnyDataset]) -> DataFrame:
    frames = (
        dataset.data.selectExpr("*", f"{index} AS input") for index, dataset in enumerate(inputs.values())
    )
    return reduce(lambda first, second: first.union(second), frames)


def _pack_factors(copies: range, rows: pa.Table, partition: Partition) -> tuple[Factors, Factors]:
    rows = rows.sort_by("id")
    matrix = rows["features"].combine_chunks().flatten().to_numpy().reshape(len(rows), -1)
    factors, is_item = (
        Factors.from_ids(rows["id"].to_numpy(), matrix, copies, partition),
        rows["is_item"].to_numpy(),
    )
    return factors.take(np.flatnonzero(~is_item)), factors.take(np.flatnonzero(is_item))
