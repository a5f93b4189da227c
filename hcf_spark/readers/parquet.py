"""Parquet files, parsed by Arrow."""

import io
import os
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hcf_spark.readers.columns import convert_batches
from hcf_spark.readers.request import ReadRequest

PARQUET_SIGNATURE = b"PAR1"


def read_parquet_files(paths: list[Path], files: list[Path], request: ReadRequest) -> Iterator[pa.Table]:
    """Yield the rows of the `files` under `paths`, with a column for each level of `key=value` directories."""
    from pyarrow import dataset

    discovered = dataset.dataset(files, partitioning="hive", partition_base_dir=os.path.commonpath(paths))
    fragments = list(discovered.get_fragments())
    types: dict[str, pa.DataType] = {}
    for schema in (discovered.schema, *(fragment.physical_schema for fragment in fragments)):
        for field in schema:
            types[field.name] = _find_common_type(types.get(field.name, field.type), field.type)
    schema = pa.schema(types)
    columns = list(filter(request.is_needed, schema.names))
    batches = dataset.FileSystemDataset(fragments, schema, discovered.format).to_batches(columns=columns)
    yield from convert_batches(batches, schema, request)


def read_parquet(stream: io.BufferedReader, request: ReadRequest) -> Iterator[pa.Table]:
    """Yield the rows of one file that is decompressed or fetched into memory."""
    file = pq.ParquetFile(pa.py_buffer(stream.read()))
    indices = request.find_needed_indices(file.schema_arrow.names)
    batches = (batch.select(indices) for batch in file.iter_batches())
    yield from convert_batches(batches, file.schema_arrow, request)


def _find_common_type(*types: pa.DataType) -> pa.DataType:
    """Return the widest of `types`, or string if they are incompatible."""
    try:
        schemas = [pa.schema({"": type_}) for type_ in types]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowTypeError:
        return pa.string()
