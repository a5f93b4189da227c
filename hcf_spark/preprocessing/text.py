"""Column values as text: ids, and labels with blanks removed."""

from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hcf_spark.names import BLANKS, SPACES

# Stored runs are compared by id, so ids have the text that Spark SQL gives them. Java's `$` also matches
# before a final line terminator.
_WHOLE = r"^(0|-?[1-9]\d*)\.0+(?:\r\n|[\n\r\x{85}\x{2028}\x{2029}])?$"
_MAX_DECIMAL = 1e38
_STRING_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.null())
_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())


def decode_column(values: pa.Array) -> pa.Array:
    """Return `values` without dictionary encoding, and with one type for all strings and all bytes."""
    if pa.types.is_dictionary(values.type):
        return decode_column(values.dictionary).take(values.indices)
    if values.type in _STRING_TYPES:
        return values.cast(pa.string())
    if values.type in _BINARY_TYPES or pa.types.is_fixed_size_binary(values.type):
        return values.cast(pa.binary())
    return values.cast(pa.float32()) if pa.types.is_float16(values.type) else values


def is_numeric(data_type: pa.DataType) -> bool:
    return pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type)


def encode_distinct(values: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct values, including null, and each row's index into them."""
    if not (is_numeric(values.type) or values.type in (pa.string(), pa.bool_())):
        values = format_ids(values, exact=True)
    encoded = values.dictionary_encode(null_encoding="encode")
    return encoded.dictionary, encoded.indices.to_numpy()


def to_mask(condition: pa.Array) -> np.ndarray:
    """Return a NumPy mask in which null is False."""
    return condition.fill_null(False).to_numpy(zero_copy_only=False)


def match_pattern(text: pa.Array, pattern: str) -> np.ndarray:
    return to_mask(pc.match_substring_regex(text, pattern))


def may_contain(text: pa.Array, *substrings: bytes) -> bool:
    """Return False if no value contains any of `substrings`. It is far faster than a test of each value."""
    _, offsets, data = text.buffers()
    if not len(text) or data is None:
        return False
    start, end = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)[[0, -1]]
    return any(map(data[start:end].to_pybytes().__contains__, substrings))


def match_any(text: pa.Array, candidates: Iterable[str]) -> np.ndarray:
    return to_mask(pc.is_in(text, pa.array(list(candidates), pa.string())))


def replace_where(text: pa.Array, mask: np.ndarray, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply `function` to the values that `mask` selects, and keep the others."""
    return pc.replace_with_mask(text, mask, function(text.filter(mask))) if mask.any() else text


def set_null(text: pa.Array, mask: np.ndarray) -> pa.Array:
    return pc.if_else(mask, None, text) if mask.any() else text


def format_ids(values: pa.Array, exact: bool = False) -> pa.Array:
    """Return ids as text, with null for an empty id.

    A whole number is formatted as an integer, because one missing id turns a pandas column of 7 into 7.0, also
    in the file that it is saved to. If `exact`, the text `7.0` stays as it is.
    """
    values = decode_column(values)
    if pa.types.is_integer(values.type) or pa.types.is_boolean(values.type):
        return values.cast(pa.string())
    if pa.types.is_floating(values.type):
        return _format_floats(values)
    if pa.types.is_decimal(values.type):
        return _format_decimals(values)
    text = _cast_to_text(values)
    if not exact and may_contain(text, b"."):
        has_fraction = to_mask(pc.match_substring(text, ".0"))
        text = replace_where(text, has_fraction, lambda ids: pc.replace_substring_regex(ids, _WHOLE, r"\1"))
    return set_null(text, to_mask(pc.equal(pc.ascii_ltrim(text, " "), "")))


def format_labels(values: pa.Array, not_blank: Iterable[str] = ()) -> pa.Array:
    """Return the values as trimmed text, with null for those in `BLANKS` but not in `not_blank`."""
    text = pc.utf8_trim(format_ids(values, exact=True), SPACES)
    blanks = BLANKS - {label.strip(SPACES).lower() for label in not_blank}
    return set_null(text, match_any(pc.utf8_lower(text), blanks))


def _cast_to_text(values: pa.Array) -> pa.Array:
    if values.type in (pa.string(), pa.date32()):
        return values.cast(pa.string())
    if pa.types.is_timestamp(values.type):
        utc = values.cast(pa.timestamp("ns" if values.type.unit == "ns" else "us"))
        return pc.replace_substring_regex(utc.cast(pa.string()), r"\.?0*$", "")
    if values.type == pa.binary():
        return _format_distinct(values, bytes.hex)
    return pa.array([None if value is None else str(value) for value in values.to_pylist()], pa.string())


def _format_distinct(values: pa.Array, format_value: Callable[..., str]) -> pa.Array:
    encoded = values.dictionary_encode()
    return pa.array(map(format_value, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)


def _format_decimals(values: pa.Array) -> pa.Array:
    text = values.cast(pa.string())
    expand = partial(_format_distinct, format_value=lambda value: f"{Decimal(value):f}")
    text = replace_where(text, to_mask(pc.match_substring(text, "E")), expand)
    return pc.replace_substring_regex(text, r"\.?0*$", "") if values.type.scale > 0 else text


def _format_floats(values: pa.Array) -> pa.Array:
    numbers = values.to_numpy(zero_copy_only=False)
    is_integer = (np.abs(numbers) < 2**53) & (np.trunc(numbers) == numbers)
    text = pa.array(np.where(is_integer, numbers, 0).astype(np.int64), mask=~is_integer).cast(pa.string())
    others = ~is_integer & ~np.isnan(numbers)
    formatted = _format_distinct(values.filter(others), lambda x: _format_float(numbers.dtype.type(x)))
    return pc.replace_with_mask(text, others, formatted) if others.any() else text


def _format_float(value: np.floating) -> str:
    """Return a whole number's digits, or else the text of Java's `Double.toString` or `Float.toString`."""
    if np.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    if float(value).is_integer() and abs(float(value)) < _MAX_DECIMAL:
        return np.format_float_positional(float(value), trim="-")
    if 1e-3 <= abs(value) < 1e7:
        return np.format_float_positional(value)
    mantissa, _, exponent = np.format_float_scientific(value, trim="0").partition("e")
    return f"{mantissa}E{int(exponent)}"
