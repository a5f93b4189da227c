"""`Batches` on a Spark DataFrame, through `mapInArrow`."""

import operator
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self
from weakref import WeakKeyDictionary, WeakSet

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from hcf_spark.engine.batches import (
    Aggregation,
    SqlBatches,
    T,
    Transform,
    apply_transforms,
    combine_batches,
    create_empty_batch,
    create_selection,
    group_batches,
)
from hcf_spark.errors import InputError
from hcf_spark.spark.arrow import to_arrow
from hcf_spark.spark.executors import prepare_executors
from hcf_spark.spark.failures import SPARK_ERRORS, extract_cause, get_error_condition, suppress_error_logs
from hcf_spark.spark.workspace import Workspace

_SUMMARY = "hcf:summary"
_AGGREGATE_SQL = {"count_distinct": "count(DISTINCT `{}`)", "any_value": "first(`{}`, true)"}
_INPUT_ERROR_CONDITIONS = ("FAILED_READ_FILE", "MALFORMED_", "USER_RAISED_EXCEPTION", "CAST_")
_PREPARED_WORKSPACES: WeakSet[Workspace] = WeakSet()
_ARROW_SCHEMAS: WeakKeyDictionary[DataFrame, pa.Schema] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class SparkBatches(SqlBatches):
    source: DataFrame
    workspace: Workspace
    transforms: tuple[Transform, ...] = ()  # pending, to be fused into one `mapInArrow`
    temporary_tables: tuple[DataFrame, ...] = ()

    @cached_property
    def frame(self) -> DataFrame:
        if not self.transforms:
            return self.source
        return self._map_in_arrow(lambda batches: batches, self._empty_batch.schema)

    @property
    def column_names(self) -> list[str]:
        return self._empty_batch.schema.names if self.transforms else self.source.columns

    def count_rows(self) -> int:
        with _translate_input_errors():
            return self.summarize(len) if self.transforms else self.source.count()

    def select(self, indices: Sequence[int], names: Sequence[str] | None = None) -> Self:
        names = names or [self.column_names[index] for index in indices]
        if self.transforms:
            return self.map(create_selection(indices, names))
        selected = _number_columns(self.source).selectExpr(*(f"c{index}" for index in indices))
        return replace(self, source=selected.toDF(*names))

    def map(self, transform: Transform) -> Self:
        return replace(self, transforms=(*self.transforms, transform))

    def summarize(self, function: Callable[[pa.RecordBatch], T]) -> T:
        empty_summary = function(self._empty_batch)

        def summarize_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            summary = reduce(operator.add, map(function, batches), empty_summary)
            yield pa.record_batch({_SUMMARY: [pickle.dumps(summary)]})

        summaries = self._map_in_arrow(summarize_partition, pa.schema({_SUMMARY: pa.binary()}))
        with _translate_input_errors():
            return _collect_sum(summaries, empty_summary)

    def materialize(self, function: Callable[[pa.RecordBatch], tuple[pa.RecordBatch, T]]) -> tuple[Self, T]:
        """Each partition stores its summary in one extra row, so that no second Python pass is needed."""
        empty_output, empty_summary = function(self._empty_batch)
        schema = empty_output.schema

        def process_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            total = empty_summary
            for output, summary in map(function, batches):
                total = operator.add(total, summary)
                yield output.append_column(_SUMMARY, pa.nulls(len(output), pa.binary()))
            null_row = pa.record_batch([pa.nulls(1, field.type) for field in schema], names=schema.names)
            yield null_row.append_column(_SUMMARY, pa.array([pickle.dumps(total)]))

        frame = self._map_in_arrow(process_partition, schema.append(pa.field(_SUMMARY, pa.binary())))
        with _translate_input_errors():
            stored = self.workspace.materialize(_number_columns(frame))
        named = stored.toDF(*schema.names, _SUMMARY)
        summary = _collect_sum(named.select(_SUMMARY).dropna(), empty_summary)
        rows = named.where(f"`{_SUMMARY}` IS NULL").drop(_SUMMARY)
        return type(self)(rows, self.workspace, temporary_tables=(stored,)), summary

    def aggregate(self, key: str, aggregations: Mapping[str, Aggregation]) -> Self:
        columns = [
            F.expr(_AGGREGATE_SQL.get(function, function + "(`{}`)").format(column)).alias(name)
            for name, (column, function) in aggregations.items()
        ]
        return replace(self, source=self.frame.groupBy(key).agg(*columns), transforms=())

    def join(self, other: Self, key: str) -> Self:
        joined = self.frame.join(other.frame, key, "left")
        return type(self)(joined, self.workspace, (), self.temporary_tables + other.temporary_tables)

    def evaluate_expressions(self, definitions: list[tuple[str, str]], where: str | None) -> Self:
        from hcf_spark.spark.sql import evaluate_expressions

        evaluated = evaluate_expressions(self.frame, definitions, where, self.workspace)
        return replace(self, source=evaluated, transforms=())

    def release(self) -> None:
        for table in self.temporary_tables:
            self.workspace.drop(table)

    @cached_property
    def _empty_batch(self) -> pa.RecordBatch:
        if (
            self.source not in _ARROW_SCHEMAS
        ):  # pyspark's schema converter has no signature common to all versions
            _ARROW_SCHEMAS[self.source] = to_arrow(_number_columns(self.source).limit(0)).schema
        schema = _ARROW_SCHEMAS[self.source]
        return apply_transforms(
            self.transforms, create_empty_batch(schema).rename_columns(self.source.columns)
        )

    def _map_in_arrow(
        self, process: Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]], schema: pa.Schema
    ) -> DataFrame:
        """Run the pending transforms and then `process`, whose output has `schema`, on each partition."""
        if self.workspace not in _PREPARED_WORKSPACES:
            prepare_executors(self.workspace.spark)
            _PREPARED_WORKSPACES.add(self.workspace)
        transforms, input_names = self.transforms, self.source.columns
        numbered_schema = pa.schema((f"c{index}", field.type) for index, field in enumerate(schema))

        def run_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            inputs = (combine_batches(table).rename_columns(input_names) for table in group_batches(batches))
            for output in process(apply_transforms(transforms, batch) for batch in inputs):
                yield output.rename_columns(numbered_schema.names)

        spark_schema = from_arrow_schema(numbered_schema, prefer_timestamp_ntz=True)
        return _number_columns(self.source).mapInArrow(run_partition, spark_schema).toDF(*schema.names)  # type: ignore[arg-type]


def _number_columns(frame: DataFrame) -> DataFrame:
    """Rename the columns to `c0`, `c1`..., so that Spark never parses a user's column name."""
    return frame.toDF(*(f"c{index}" for index in range(len(frame.columns))))


def _collect_sum(summaries: DataFrame, initial: Any) -> Any:
    return reduce(operator.add, (pickle.loads(row[0]) for row in summaries.collect()), initial)


@contextmanager
def _translate_input_errors() -> Iterator[None]:
    """Raise InputError for the failures that the user's table causes, and let the platform's through."""
    try:
        with suppress_error_logs():
            yield
    except SPARK_ERRORS as error:
        if get_error_condition(error).startswith(_INPUT_ERROR_CONDITIONS):
            raise InputError(f"cannot read the input table: {extract_cause(error)}") from None
        raise
