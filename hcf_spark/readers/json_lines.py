"""JSON with an object per row, in lines or in one array, parsed by DuckDB. Every column is a string."""

import glob
import io
import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from shutil import copyfileobj
from typing import Any, TypeAlias

import pyarrow as pa

from hcf_spark.errors import InputError
from hcf_spark.names import LIST_SUFFIX, has_name, normalize_name
from hcf_spark.readers.columns import build_table, normalize_text
from hcf_spark.readers.request import ReadRequest
from hcf_spark.readers.streams import MAX_LINE_LENGTH, get_encoding, open_text
from hcf_spark.system.temporary import create_temporary_directory

FieldPath: TypeAlias = tuple[str, ...]

MAX_NESTING = 100
# Matches what precedes the first row: nothing, or a title of a few lines.
JSON_PREAMBLE = re.compile(
    r'(?=\s*\[?\s*\{\s*")|(?:[^\r\n]*+[\r\n]++){1,5}?(?=\{"[^"\t\r\n][^\t\r\n]*\}[\r\n])'
)
_SAMPLE_ROW_COUNT = 1000
_MAX_UNNEEDED_FIELDS = 100  # they are only listed in messages
_ROW_SEPARATOR = re.compile(r"[\s,\[]*")


def read_json(stream: io.BufferedReader, request: ReadRequest) -> Iterator[pa.Table]:
    """Yield the rows of `stream`, with a nested field as the column `a.b`."""
    with open_text(stream, request) as text, ExitStack() as cleanup:
        is_plain = get_encoding(request) == "utf-8-sig" and stream.peek().lstrip().startswith((b"{", b"["))
        sample = text.read(MAX_LINE_LENGTH + 1)
        if (preamble := JSON_PREAMBLE.match(sample)) and preamble[0]:  # blanked, so that line numbers stay
            sample, is_plain = "\n" * preamble[0].count("\n") + sample[preamble.end() :], False
        fields = find_fields(sample, request)
        path = getattr(stream, "name", None)
        if not (is_plain and path):  # DuckDB needs a UTF-8 file
            path = cleanup.enter_context(create_temporary_directory()) / "rows.json"
            with path.open("w", encoding="utf-8") as copy:
                copy.write(sample)
                copyfileobj(text, copy)
        # An expected field may first occur after the sample. It is a column from its first value on.
        unseen = {normalize_name(key): key for key in request.expected_columns if not has_name(fields, key)}
        roots = {normalize_name(keys[0]): keys[0] for keys in fields.values()}
        paths = dict(fields)
        for name in unseen.values():
            root, *keys = name.split(".")
            paths[name] = (roots.setdefault(normalize_name(root), root), *keys)
        needed = {name: keys for name, keys in paths.items() if request.is_needed(name)}
        for batch in _query_fields(str(path), detect_json_format(sample), list(needed.values()), request):
            columns = dict(zip(needed, map(normalize_text, batch.columns), strict=False))
            names = [name for name in paths if name in fields or columns[name].null_count < len(batch)]
            yield build_table(names, (columns[name] for name in names if name in needed), len(batch), request)


def _query_fields(
    path: str, json_format: str, paths: list[FieldPath], request: ReadRequest
) -> Iterator[pa.RecordBatch]:
    import duckdb

    roots = list(dict.fromkeys(keys[0] for keys in paths))
    expressions = []
    for root, *keys in paths:
        column = f"#{roots.index(root) + 1}"
        pointer = "".join("/" + key.replace("~", "~0").replace("/", "~1").replace("'", "''") for key in keys)
        nested = f"json_extract_string(try_cast({column} AS json), '{pointer}')"
        expressions.append(nested if keys else column)
    options: dict[str, Any] = {"format": json_format, "records": "true", "compression": "uncompressed"}
    options |= {"columns": dict.fromkeys(roots, "varchar"), "maximum_object_size": 4 * MAX_LINE_LENGTH}
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""}) as database:
            database.execute("SET enable_progress_bar = false")
            rows = database.read_json(glob.escape(path), hive_partitioning=False, **options)
            yield from rows.select(", ".join(expressions)).to_arrow_reader(2**18)
    except (duckdb.InvalidInputException, OSError) as error:
        cause = re.sub(r'^.*?Error: | in file "[^"]*"|\s*Try .*', "", str(error).splitlines()[0]).rstrip(". ")
        raise InputError(
            f"{request.source_name} starts as JSON, but is invalid: {cause}. Export it again"
        ) from None
    except RuntimeError as error:  # DuckDB wraps what a signal handler raises, such as KeyboardInterrupt
        raise error.__cause__ or error from None


def detect_json_format(sample: str) -> str:
    """Return DuckDB's name for the format. Only `newline_delimited` can be split among threads or tasks."""
    line = sample.lstrip().partition("\n")[0].rstrip()
    return "array" if line.startswith("[") else "newline_delimited" if line.endswith("}") else "unstructured"


def find_fields(sample: str, request: ReadRequest) -> dict[str, FieldPath]:
    """Return the fields of the first rows, keyed by column name."""
    try:
        rows = islice(_parse_rows(sample), _SAMPLE_ROW_COUNT)
        fields = {".".join(keys): keys for row in rows for keys in _list_paths(row, ())}
    except RecursionError:
        raise InputError(
            f"{request.source_name} is JSON nested more than {MAX_NESTING} levels deep, which is the limit: flatten it"
        ) from None
    if not fields:
        raise InputError(
            f"{request.source_name} starts as JSON, but its first row is invalid, or longer than the limit of "
            f"{MAX_LINE_LENGTH:,} characters: {sample.lstrip()[:200]!r}. Save it with an object for each row"
        )
    names = (name for i, name in enumerate(fields) if i < _MAX_UNNEEDED_FIELDS or request.is_needed(name))
    return {name: fields[name] for name in names}


def _parse_rows(sample: str) -> Iterator[Any]:
    decoder, offset = json.JSONDecoder(parse_int=str), 0
    with suppress(json.JSONDecodeError):  # the end of the sample; DuckDB reports a syntax error
        while separator := _ROW_SEPARATOR.match(sample, offset):
            row, offset = decoder.raw_decode(sample, separator.end())
            yield row


def _list_paths(value: Any, parent: FieldPath) -> Iterator[FieldPath]:
    for key, child in value.items() if isinstance(value, dict) else ():
        if len(parent) == MAX_NESTING:
            raise RecursionError
        yield (*parent, key)
        if isinstance(child, list) and child and isinstance(child[0], dict):
            yield (*parent, key + LIST_SUFFIX)
        yield from _list_paths(child, (*parent, key))
