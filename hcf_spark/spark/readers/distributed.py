"""Files that only Spark can open, parsed on the executors by the local readers."""

import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from hcf_spark.errors import InputError
from hcf_spark.readers.columns import build_table, convert_batches
from hcf_spark.readers.delimited import detect_layout, read_delimited
from hcf_spark.readers.json_lines import JSON_PREAMBLE, detect_json_format, find_fields, read_json
from hcf_spark.readers.parquet import read_parquet
from hcf_spark.readers.request import ReadRequest
from hcf_spark.readers.streams import ChunkStream, get_encoding
from hcf_spark.spark.readers.upload import convert_for_transfer, get_transfer_schema
from hcf_spark.spark.workspace import Workspace

# Parses a split's content. The last argument is whether the split is the start of its file.
Parser = Callable[[io.BufferedReader, ReadRequest, bool], Iterable[pa.Table]]

_MAX_FOOTER_BYTES = 16 * 2**20


def parse_text_files(location: str, content: bytes, request: ReadRequest, workspace: Workspace) -> DataFrame:
    """Read delimited text or JSON whose first lines are `content`."""
    sample = content.decode(get_encoding(request), errors="replace")
    if preamble := JSON_PREAMBLE.match(sample):
        sample = sample[preamble.end() :]
        names = list(find_fields(sample, request))
        is_splittable = detect_json_format(sample) == "newline_delimited"
        expected_columns = (*filter(request.is_needed, names), *request.expected_columns)
        request = replace(request, expected_columns=expected_columns)
        parse: Parser = lambda stream, request, _: read_json(stream, request)  # noqa: E731
    elif "\0" not in sample and (layout := detect_layout(sample, request)[0]):
        names = layout.names
        has_open_quote = any(line.count('"') % 2 for line in sample.split("\n"))
        is_splittable = not (layout.dialect.has_quoting and has_open_quote)
        parse = lambda stream, request, is_start: read_delimited(stream, request, layout, is_start)  # noqa: E731
    else:
        raise InputError(
            f"Spark, which reads {location}, finds no table in it. Save it as UTF-8 text or Parquet, "
            "or copy it to a local or mounted directory, where more formats are read"
        )
    lines = workspace.spark.read.text(location)
    partition_columns = lines.columns[1:]
    splits = lines.selectExpr("_metadata.file_path", "_metadata.file_block_start", "*")
    splits = splits.toDF("path", "offset", "line", *(f"p{index}" for index in range(len(partition_columns))))
    splits = splits.withColumn("line", splits["line"].cast("binary"))
    if not is_splittable:  # a record may span splits, so one task gets all lines of a file, in order
        numbered = splits.selectExpr("*", "monotonically_increasing_id() AS position")
        ordered = numbered.repartition("path").sortWithinPartitions("path", "offset", "position")
        splits = ordered.withColumn("offset", ordered["offset"] * 0).drop("position")
    schema = build_table(names, [pa.array([], pa.string())] * len(names), 0, request).schema
    rows = _parse_splits(splits, b"\n", parse, schema, request, workspace)
    return rows.toDF(*schema.names, *partition_columns)


def parse_parquet_files(files: DataFrame, request: ReadRequest, workspace: Workspace) -> DataFrame:
    """Read a `binaryFile` listing of Parquet files with a type that Spark rejects, such as nanosecond times."""
    partition_columns = files.columns[4:]
    files = files.toDF(*files.columns[:4], *(f"p{index}" for index in range(len(partition_columns))))
    [(tail,)] = files.selectExpr(f"substring(content, -int(least(length, {_MAX_FOOTER_BYTES})))").take(1)
    schema = next(convert_batches([], pq.read_schema(pa.py_buffer(tail)), request)).schema
    splits = files.selectExpr("path", "0L AS offset", "content", *files.columns[4:])
    rows = _parse_splits(
        splits, b"", lambda stream, request, _: read_parquet(stream, request), schema, request, workspace
    )
    return rows.toDF(*schema.names, *partition_columns)


def _parse_splits(
    splits: DataFrame,
    terminator: bytes,
    parse: Parser,
    schema: pa.Schema,
    request: ReadRequest,
    workspace: Workspace,
) -> DataFrame:
    """Parse rows of path, split offset, bytes and partition values. It runs now, so that errors are raised here."""

    def parse_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        runs = (run for batch in batches for run in _split_runs(batch))
        for (path, offset), group in groupby(runs, key=lambda run: (run[0][0].as_py(), run[1][0].as_py())):
            first_run = next(group)
            chunks = (terminator.join([*run[2].to_pylist(), b""]) for run in chain([first_run], group))
            name = f"{path} after byte {offset:,}" if offset else path
            for table in parse(
                io.BufferedReader(ChunkStream(chunks)), replace(request, source_name=name), not offset
            ):
                table = convert_for_transfer(table, schema)
                for field, column in list(zip(first_run.schema, first_run.columns, strict=True))[3:]:
                    table = table.append_column(field, pa.repeat(column[0], len(table)))
                yield from table.to_batches()

    fields = from_arrow_schema(get_transfer_schema(schema), prefer_timestamp_ntz=True).fields
    output_schema = StructType(fields + splits.schema.fields[3:])
    return workspace.materialize(splits.mapInArrow(parse_partition, output_schema))


def _split_runs(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Slice `batch` wherever the path or the offset changes."""
    changes = pc.or_(*(pc.not_equal(column[1:], column[:-1]) for column in batch.columns[:2]))
    bounds = [0, *np.flatnonzero(changes) + 1, len(batch)]
    return (batch[start:end] for start, end in pairwise(bounds) if start < end)
