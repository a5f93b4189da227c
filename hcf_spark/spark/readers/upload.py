"""Send the tables of a local reader to Spark."""

from collections.abc import Generator, Iterable
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import cast

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame

from hcf_spark.readers.columns import align_columns
from hcf_spark.spark.arrow import upload_parquet
from hcf_spark.spark.workspace import Workspace

_ROW_GROUP_SIZE = 2**18


def upload_tables(tables: Iterable[pa.Table], workspace: Workspace) -> DataFrame:
    """Stream a reader's generator of `tables`, of which the last has every column, into a DataFrame."""
    schemas: list[pa.Schema] = []

    def write_parts(directory: Path) -> None:
        for schema, group in groupby(tables, key=lambda table: table.schema):
            _write_part(group, schema, directory / f"part-{len(schemas)}.parquet")
            schemas.append(schema)
        for index, schema in enumerate(schemas[:-1]):  # written before a JSON field first occurred
            path = directory / f"part-{index}.parquet"
            batches = pq.ParquetFile(path).iter_batches(_ROW_GROUP_SIZE)
            parts = (pa.table(batch.columns, schema.names) for batch in batches)
            _write_part(parts, schemas[-1], directory / f"aligned-{index}.parquet")
            path.unlink()

    with closing(cast(Generator, tables)):  # an interrupted reader removes its temporary files now
        return upload_parquet(write_parts, workspace).toDF(*schemas[-1].names)


def get_transfer_schema(schema: pa.Schema) -> pa.Schema:
    """Return `schema` with positional names, so that Spark parses no user's name, and string for the null type."""
    types = (pa.string() if pa.types.is_null(type_) else type_ for type_ in schema.types)
    return pa.schema([(f"c{index}", type_) for index, type_ in enumerate(types)])


def convert_for_transfer(table: pa.Table, schema: pa.Schema) -> pa.Table:
    transfer_schema = get_transfer_schema(schema)
    return align_columns(table, schema).rename_columns(transfer_schema.names).cast(transfer_schema)


def _write_part(tables: Iterable[pa.Table], schema: pa.Schema, path: Path) -> None:
    with pq.ParquetWriter(path, get_transfer_schema(schema)) as writer:
        for table in filter(len, tables):
            writer.write_table(convert_for_transfer(table, schema), _ROW_GROUP_SIZE)
