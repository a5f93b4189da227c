"""The interface through which storage, monitoring and the report read a result table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

if TYPE_CHECKING:
    import pandas as pd
    from pyarrow.dataset import Dataset

FrameFunction = Callable[["pd.DataFrame"], "pd.DataFrame"]


class ResultTable(ABC):
    """A table that may be too large for the driver.

    Expressions are SQL that DuckDB and Spark read alike, with identifiers in backticks where needed. They
    must never contain users' text: pass that to `filter`.
    """

    rows: Any  # the native object: an Arrow table or a Spark DataFrame
    is_distributed: ClassVar[bool] = False

    @property
    @abstractmethod
    def column_names(self) -> list[str]: ...

    @abstractmethod
    def filter(self, column: str, values: Sequence[Any]) -> "ResultTable":
        """Return the rows in which `column` has one of `values`."""

    @abstractmethod
    def with_constant(self, column: str, value: str) -> "ResultTable":
        """Return the table with `value` in every row of `column`, which comes first."""

    @abstractmethod
    def iter_batches(self, order_by: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """Yield all rows in batches of bounded size."""

    @abstractmethod
    def fill_null(self, column: str, value: str) -> "ResultTable":
        """Return the table with `value` in place of the nulls of `column`."""

    @abstractmethod
    def map_partitions(
        self, function: "FrameFunction", key: str, partition_count: int, schema: pa.Schema
    ) -> pa.Table:
        """Partition the rows by the column `key`, and concatenate the results of `function` on each partition."""

    @abstractmethod
    def to_arrow(self) -> pa.Table:
        """Load all rows into the driver's memory."""

    @abstractmethod
    def _run_query(self, query: str, tables: Mapping[str, "ResultTable"]) -> "ResultTable":
        """Implement `run_query` on this table's engine."""

    def select(
        self,
        columns: Sequence[str] = ("*",),
        where: str | None = None,
        order_by: Sequence[str] = (),
        limit: int | None = None,
        group_by: Sequence[str] = (),
    ) -> pa.Table:
        """Run one SELECT statement and return its rows."""
        return run_query(build_query(columns, where, order_by, limit, group_by), rows=self).to_arrow()

    def count(self, where: str | None = None) -> int:
        return self.select(["count(*)"], where)[0][0].as_py()

    def is_empty(self) -> bool:
        return not len(self.select(["1"], limit=1))


@dataclass(frozen=True)
class ArrowTable(ResultTable):
    """A table in the driver's memory, queried with DuckDB."""

    rows: pa.Table

    @property
    def column_names(self) -> list[str]:
        return self.rows.column_names

    def filter(self, column: str, values: Sequence[Any]) -> "ArrowTable":
        candidates = self.rows[column]
        return ArrowTable(self.rows.filter(pc.is_in(candidates, pa.array(values, candidates.type))))

    def with_constant(self, column: str, value: str) -> "ArrowTable":
        others = self.rows.select([name for name in self.column_names if name != column])
        return ArrowTable(others.add_column(0, column, pa.repeat(value, len(others))))

    def iter_batches(self, order_by: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        return iter((self.select(order_by=order_by) if order_by else self.rows).to_batches(2**16))

    def fill_null(self, column: str, value: str) -> "ArrowTable":
        index = self.rows.schema.get_field_index(column)
        return ArrowTable(self.rows.set_column(index, column, self.rows[column].fill_null(value)))

    def map_partitions(
        self, function: FrameFunction, key: str, partition_count: int, schema: pa.Schema
    ) -> pa.Table:
        partition_ids = self.select([f"hash(`{key}`) % {partition_count}"])[0].to_numpy()
        partitions = (self.rows.filter(partition_ids == index) for index in range(partition_count))
        results = (function(partition.to_pandas()) for partition in partitions)
        return pa.concat_tables(pa.Table.from_pandas(result, schema) for result in results)

    def to_arrow(self) -> pa.Table:
        return self.rows

    def _run_query(self, query: str, tables: Mapping[str, ResultTable]) -> "ArrowTable":
        import duckdb

        with _open_database().cursor() as connection:
            for name, table in tables.items():
                if isinstance(table, ParquetTable):
                    columns = map(duckdb.ColumnExpression, table.column_names)
                    connection.register(
                        f"input_{name}", connection.from_arrow(table.dataset).select(*columns)
                    )
                else:
                    connection.register(f"input_{name}", table.rows)
            query = query.format_map({name: f"input_{name}" for name in tables}).replace("`", '"')
            return ArrowTable(connection.sql(query).to_arrow_table())


class ParquetTable(ArrowTable):
    """Some columns of local Parquet files. A query or filter reads only the columns and row groups it needs."""

    def __init__(self, dataset: "Dataset", column_names: list[str]) -> None:
        self.dataset = dataset
        self._column_names = column_names

    @cached_property
    def rows(self) -> pa.Table:
        return self.dataset.to_table(self.column_names)

    @property
    def column_names(self) -> list[str]:
        return self._column_names

    def filter(self, column: str, values: Sequence[Any]) -> "ParquetTable":
        condition = pc.field(column).isin(pa.array(values, self.dataset.schema.field(column).type))
        return ParquetTable(self.dataset.filter(condition), self.column_names)

    def fill_null(self, column: str, value: str) -> ArrowTable:
        null_count = self.dataset.count_rows(pc.field(column).is_null())
        return super().fill_null(column, value) if null_count else self

    def is_empty(self) -> bool:
        return self.dataset.count_rows() == 0


def run_query(query: str, **tables: ResultTable) -> ResultTable:
    """Run `query`, in which `{name}` stands for each of `tables`: lazily on Spark if any of them is there."""
    return max(tables.values(), key=lambda table: table.is_distributed)._run_query(query, tables)


def build_query(
    columns: Sequence[str] = ("*",),
    where: str | None = None,
    order_by: Sequence[str] = (),
    limit: int | None = None,
    group_by: Sequence[str] = (),
) -> str:
    clauses = {
        "SELECT": ", ".join(columns),
        "FROM": "{rows}",
        "WHERE": where,
        "GROUP BY": ", ".join(group_by),
        "ORDER BY": ", ".join(order_by),
        "LIMIT": None if limit is None else str(limit),
    }
    return " ".join(f"{keyword} {text}" for keyword, text in clauses.items() if text)


@cache
def _open_database() -> Any:
    """Return the process's DuckDB database. Each cursor has its own registered tables."""
    import duckdb

    return duckdb.connect().execute("SET GLOBAL TimeZone = 'UTC'")
