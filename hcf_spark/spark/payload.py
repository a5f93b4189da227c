"""A record as bytes: an Arrow stream of one row, or where in a file to find one.

The JVM copies a payload half a dozen times on its way to a kernel. Where all tasks share a disk, a materialized
record is therefore left in a file of the workspace, and Spark routes only its address.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import numpy as np
import pyarrow as pa

from hcf_spark.stats.records import Record

_ADDRESS_PREFIX = b"["  # an Arrow stream starts with 0xFF


def to_table(record: Record) -> pa.Table:
    arrays = record.arrays()
    shapes = {name: values.shape for name, values in arrays.items() if isinstance(values, np.ndarray)}
    flat = {name: pa.array(values.ravel()) if name in shapes else values for name, values in arrays.items()}
    lists = {name: pa.LargeListArray.from_arrays([0, len(values)], values) for name, values in flat.items()}
    return pa.table(lists, metadata={"kind": record.kind(), "shapes": json.dumps(shapes)})


def is_record(table: pa.Table) -> bool:
    return b"kind" in (table.schema.metadata or {})


def to_record(table: pa.Table) -> Record:
    metadata = table.schema.metadata
    arrays = {name: table[name].chunk(0).flatten() for name in table.column_names}
    for name, shape in json.loads(metadata[b"shapes"]).items():
        arrays[name] = arrays[name].to_numpy(zero_copy_only=False).reshape(shape)
    return Record.kinds[metadata[b"kind"].decode()](**arrays)


@contextmanager
def open_writer(directory: Path | None) -> Iterator[Callable[[pa.Table], bytes]]:
    """Yield a function from tables to payloads, which are readable after the context exits."""
    if directory is None:
        yield lambda table: _serialize(table).to_pybytes()
        return
    with (directory / uuid4().hex).open(
        "wb"
    ) as file:  # a new name, so that a retried task overwrites nothing
        yield lambda table: json.dumps([file.name, file.tell(), file.write(_serialize(table))]).encode()


def read_table(payload: bytes) -> pa.Table:
    if payload.startswith(_ADDRESS_PREFIX):
        path, offset, size = json.loads(payload)
        with pa.OSFile(path) as file:
            file.seek(offset)
            payload = file.read_buffer(size)
    return pa.ipc.open_stream(payload).read_all()


def _serialize(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return sink.getvalue()
