"""Spark's ANSI casts and type coercion, as DuckDB SQL. Types are represented by Arrow types."""

from functools import reduce
from typing import NamedTuple

import pyarrow as pa
from pyarrow.types import is_decimal, is_floating, is_integer

NULL, BOOLEAN, STRING, DATE = pa.null(), pa.bool_(), pa.string(), pa.date32()
INT, BIGINT, DOUBLE = pa.int32(), pa.int64(), pa.float64()
TIMESTAMP, TIMESTAMP_NTZ = pa.timestamp("us", "UTC"), pa.timestamp("us")
# Each table is in widening order.
_NUMBERS = {pa.int8(): "INT1", pa.int16(): "INT2", INT: "INT4", BIGINT: "INT8", pa.float32(): "FLOAT4"}
_TIMES = {DATE: "DATE", TIMESTAMP_NTZ: "TIMESTAMP", TIMESTAMP: "TIMESTAMPTZ"}
_DUCKDB_NAMES = {**_NUMBERS, DOUBLE: "DOUBLE", **_TIMES, BOOLEAN: "BOOLEAN", STRING: "VARCHAR", NULL: "INT4"}
_INTEGER_DIGITS = {8: 3, 16: 5, 32: 10, 64: 20}

UNSUPPORTED_VALUE = "unsupported value "  # prefix of the DuckDB errors for values that only Spark evaluates
_NUMBER = r"(?i)([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d\d?)?|[+-]?inf(?:inity)?|nan)"
_DAY, _TIME, _SECONDS = r"[1-9]\d{3}-\d\d?-\d\d?", r"[ T](?:[01]\d|2[0-3]):[0-5]\d", r":[0-5]\d(?:\.\d{1,9})?"
_OFFSET = r"(?:Z|[+-](?:0\d|1[0-4]):[0-5]\d)"
_OTHER_TIME = r"(?i)^\W*(\d{4}|t\d|\d+:|now|today|tomorrow|yesterday|epoch)"
# Per target type: the text that both engines parse alike (group 1), and other text that Spark may accept.
_TEXT_PATTERNS = {
    **dict.fromkeys([INT, BIGINT], (r"([+-]?\d+)", r"\x7f")),
    DOUBLE: (_NUMBER, r"(?i)^\W*([\d.]+(e[+-]?\d+[df]?|[df])|0x\S*p\S+|[+-]nan)\W*$"),
    BOOLEAN: (r"(?i)(t|true|y|yes|1|f|false|n|no|0)", r"\x7f"),
    DATE: (rf"({_DAY})(?:[ T].*)?", _OTHER_TIME),
    TIMESTAMP_NTZ: (rf"({_DAY}(?:{_TIME}(?:{_SECONDS})?)?)", _OTHER_TIME),
    TIMESTAMP: (rf"({_DAY}(?:{_TIME}(?:{_SECONDS}{_OFFSET}?)?)?)", _OTHER_TIME),
}


class UnsupportedError(Exception):
    """The construct that the message names is outside the translated subset."""


class Value(NamedTuple):
    """A DuckDB expression with its Spark type, and its Python value if it is a literal."""

    sql: str
    type: pa.DataType
    literal: object = None


def get_duckdb_type(data_type: pa.DataType) -> str:
    if is_decimal(data_type):
        return f"DECIMAL({data_type.precision}, {data_type.scale})"
    if data_type not in _DUCKDB_NAMES:
        raise UnsupportedError(f"a value of type {data_type}")
    return _DUCKDB_NAMES[data_type]


def is_numeric(data_type: pa.DataType) -> bool:
    return is_integer(data_type) or is_floating(data_type) or is_decimal(data_type)


def get_digit_counts(data_type: pa.DataType) -> tuple[int, int]:
    """Return the digits of an integer or decimal type before and after the decimal point."""
    if is_integer(data_type):
        return _INTEGER_DIGITS[data_type.bit_width], 0
    if not is_decimal(data_type):
        raise UnsupportedError(f"{data_type} in place of a decimal")
    return data_type.precision - data_type.scale, data_type.scale


def create_decimal_type(integer_digits: int, scale: int) -> pa.DataType:
    if integer_digits + scale > 38:  # Spark would round
        raise UnsupportedError("a decimal of more than 38 digits")
    return pa.decimal128(integer_digits + scale, scale)


def find_wider_type(left: pa.DataType, right: pa.DataType) -> pa.DataType:
    """Return the type to which Spark coerces two operands."""
    if left == right or NULL in (left, right):
        return right if left == NULL else left
    if STRING in (left, right):
        other = right if left == STRING else left
        return BIGINT if is_integer(other) else DOUBLE if is_numeric(other) else other
    if (is_integer(left) and is_integer(right)) or (left in _TIMES and right in _TIMES):
        return max(left, right, key=list(_DUCKDB_NAMES).index)
    if not (is_numeric(left) and is_numeric(right)):
        raise UnsupportedError(f"{left} combined with {right}")
    if is_floating(left) or is_floating(right):
        return DOUBLE
    return create_decimal_type(*map(max, get_digit_counts(left), get_digit_counts(right)))


def unify_types(*values: Value) -> list[Value]:
    """Return `values` cast to their common type."""
    common_type = reduce(find_wider_type, (value.type for value in values))
    return [cast_value(value, common_type) for value in values]


def refuse_value(sql: str) -> str:
    """Return SQL that aborts the query because only Spark can process the value of `sql`."""
    return f"error('{UNSUPPORTED_VALUE}''' || {sql} || '''')"


def cast_value(value: Value, target: pa.DataType, strict: bool = True) -> Value:
    """Return Spark's `cast` of `value`, or its `try_cast` unless `strict`."""
    source, sql, type_name = value.type, value.sql, get_duckdb_type(target)
    if source == target:
        return Value(sql, target)
    if source == STRING and target in _TEXT_PATTERNS:
        supported, unsupported = _TEXT_PATTERNS[target]
        pattern = rf"'^[\x00- ]*{supported}[\x00- ]*$'"
        sql = (
            f"CASE WHEN regexp_matches({sql}, {pattern}) THEN regexp_extract({sql}, {pattern}, 1) "
            f"WHEN regexp_matches({sql}, '{unsupported}') THEN {refuse_value(sql)} END"
        )
    elif is_numeric(source) and target == BOOLEAN:
        sql = f"{sql} <> 0"
    elif is_numeric(source) and is_integer(target):
        sql = f"trunc({sql})"  # DuckDB's cast rounds
    elif is_decimal(source) and target == DOUBLE:
        sql = f"CAST({sql} AS VARCHAR)"  # DuckDB's direct cast is not correctly rounded
    elif not (
        source == NULL
        or ((is_numeric(source) or source == BOOLEAN) and is_numeric(target))
        or (source in _TIMES and target in _TIMES)
        or ((is_integer(source) or source in (BOOLEAN, DATE)) and target == STRING)
    ):
        raise UnsupportedError(f"a cast from {source} to {target}")
    sql = f"TRY_CAST({sql} AS {type_name})"
    if strict and (source == STRING or is_integer(target)):
        message = f"'The value ''' || {value.sql} || ''' cannot be cast to {target}'"
        sql = f"coalesce({sql}, CASE WHEN {value.sql} IS NOT NULL THEN error({message}) END)"
    return Value(sql, target)
