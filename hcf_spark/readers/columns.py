"""The columns that every reader returns, in types that both engines support."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hcf_spark.names import SPACES, has_name, normalize_name
from hcf_spark.readers.request import ReadRequest

_PORTABLE_TYPES = {
    **{type_: type_ for type_ in map(pa.type_for_alias, ("bool", "i1", "i2", "i4", "i8", "f4", "f8"))},
    **dict.fromkeys((pa.string(), pa.large_string(), pa.string_view(), pa.null()), pa.string()),
    **dict.fromkeys((pa.binary(), pa.large_binary(), pa.binary_view()), pa.binary()),
    **dict.fromkeys((pa.uint8(), pa.uint16(), pa.uint32()), pa.int64()),
    **dict.fromkeys((pa.date32(), pa.date64()), pa.date32()),
    pa.uint64(): pa.decimal128(20),
    pa.float16(): pa.float32(),
}


def build_table(
    names: Sequence[str], needed_columns: Iterable[Any], row_count: int, request: ReadRequest
) -> pa.Table:
    """Return a table with all `names`, plus the expected nested fields.

    `needed_columns` has an array for each name that `request` needs. The other columns get Arrow's null
    type, which takes no memory and lets an error message list every name.
    """
    columns = [pa.nulls(row_count)] * len(names)
    for index, column in zip(request.find_needed_indices(names), needed_columns, strict=False):
        columns[index] = _convert_column(column, request.is_id(names[index]))
    table = pa.table(columns, names=list(names))
    for name, (root, *path) in find_nested_fields(pa.struct(table.schema), _list_fields, request):
        table = table.append_column(name, pc.struct_field(table[root], path))
    return table


def convert_batches(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, request: ReadRequest
) -> Iterator[pa.Table]:
    """Yield an empty table, then one for each batch. `batches` have only the needed columns of `schema`."""
    indices = request.find_needed_indices(schema.names)
    yield build_table(schema.names, (pa.nulls(0, schema[index].type) for index in indices), 0, request)
    for batch in batches:
        yield build_table(schema.names, batch.columns, len(batch), request)


def build_text_table(names: Sequence[str], columns: Sequence[Any], request: ReadRequest) -> pa.Table:
    """Return the string `columns` as a table of normalized text, without the empty rows."""
    needed_columns = (normalize_text(columns[index]) for index in request.find_needed_indices(names))
    table = build_table(names, needed_columns, len(columns[0]), request)
    has_value = False
    for column in columns:
        has_value = pc.or_(has_value, pc.not_equal(pc.utf8_trim(column, SPACES), ""))
        if pc.all(has_value).as_py():
            return table
    return table.filter(has_value)


def normalize_text(column: Any) -> Any:
    """Trim each value, replace no-break spaces and compose accents (NFC). An empty value becomes null."""
    column = pc.utf8_trim(column, SPACES)
    if not pc.all(pc.string_is_ascii(column), min_count=0).as_py():
        distinct = column.unique().drop_null()
        texts = [unicodedata.normalize("NFC", text).replace("\u00a0", " ") for text in distinct.to_pylist()]
        column = pa.array(texts).take(pc.index_in(column, distinct))
    is_empty = pc.equal(column, "")
    return pc.if_else(is_empty, None, column) if pc.any(is_empty).as_py() else column


def align_columns(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the columns of `schema`, matched by normalized name. Those that `table` lacks are null."""
    if table.schema.names == schema.names:
        return table
    columns: dict[str, list[pa.ChunkedArray]] = {}
    for name, column in zip(table.schema.names, table.columns, strict=True):
        columns.setdefault(normalize_name(name), []).append(column)
    matches = ((columns.get(normalize_name(field.name)), field.type) for field in schema)
    arrays = [match.pop(0) if match else pa.nulls(len(table), type_) for match, type_ in matches]
    return pa.table(arrays, schema.names)


def find_nested_fields(
    row_type: Any, list_fields: Callable[[Any], dict[str, Any]], request: ReadRequest
) -> Iterator[tuple[str, list[str]]]:
    """Yield each expected name such as `user.id` that is a struct's field, with the path to it.

    `list_fields` maps an Arrow or Spark type to its fields' types by name, and is empty unless it is a struct.
    """
    for name in {normalize_name(name): name for name in request.expected_columns if "." in name}.values():
        type_, path = row_type, []
        for part in name.split("."):
            fields = list_fields(type_)
            if not (matches := [field for field in fields if has_name([field], part)]):
                break
            path.append(part if part in fields else matches[0])
            type_ = fields[path[-1]]
        else:
            if not has_name(list_fields(row_type), name):
                yield name, path


def _list_fields(type_: pa.DataType) -> dict[str, pa.DataType]:
    return {field.name: field.type for field in type_} if pa.types.is_struct(type_) else {}


def _convert_column(column: Any, is_id: bool) -> Any:
    type_ = column.type
    if pa.types.is_dictionary(type_):
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        return _convert_column(column.dictionary, is_id).take(column.indices)
    if is_id and pa.types.is_timestamp(type_) and type_.unit == "ns":  # microseconds would merge distinct ids
        return pc.replace_substring_regex(column.cast(pa.timestamp("ns")).cast(pa.string()), r"\.?0*$", "")
    try:
        return column.cast(options=pc.CastOptions(_get_portable_type(type_), allow_time_truncate=True))
    except (KeyError, TypeError):  # extension types are not hashable
        return format_objects(column.to_pylist())


def _get_portable_type(type_: pa.DataType) -> pa.DataType:
    """Return the equivalent type that Spark supports. Raise `KeyError` if there is none."""
    match type_:
        case pa.TimestampType():
            return pa.timestamp("us", type_.tz)
        case pa.DictionaryType():
            return _get_portable_type(type_.value_type)
        case pa.MapType():
            return pa.map_(_get_portable_type(type_.key_type), _get_portable_type(type_.item_type))
        case pa.ListType() | pa.LargeListType() | pa.FixedSizeListType():
            return pa.list_(_get_portable_type(type_.value_type))
        case pa.StructType() if type_.num_fields:
            return pa.struct([(field.name, _get_portable_type(field.type)) for field in type_])
        case pa.Decimal128Type():
            return type_
    return pa.binary() if pa.types.is_fixed_size_binary(type_) else _PORTABLE_TYPES[type_]


def format_objects(values: Iterable[object]) -> pa.Array:
    """Return Python objects as strings, with a whole float written as an integer."""
    values = (int(value) if isinstance(value, float) and value.is_integer() else value for value in values)
    return pa.array((None if value is None else str(value) for value in values), pa.string())
