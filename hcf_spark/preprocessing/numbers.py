"""Numbers stored as text: with a decimal point or comma and, for ratings, with a unit or a label.

Each value is parsed on its own, and its format is recorded. The formats of a whole column then show whether
the values were parsed consistently, so one pass over the input is enough.
"""

import re
from collections.abc import Iterator
from enum import IntFlag
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hcf_spark.names import format_setting_name, format_values
from hcf_spark.preprocessing.counts import format_row_count
from hcf_spark.preprocessing.statistics import Statistics, get_group
from hcf_spark.preprocessing.text import (
    encode_distinct,
    format_labels,
    is_numeric,
    match_any,
    match_pattern,
    replace_where,
    to_mask,
)

_GROUP_SEPARATORS = " '\u2019\u00a0\u202f"
_MINUS = "\u2212"
_FLOAT = r"^-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?$"
_TWO_CHOICES = r"^(?P<first>\d\d?),(?P<second>[1-9]\d?)$"
_NUMBER = rf"[-+{_MINUS}]?\d(?:[\d.,]*\d)?"
_UNIT = r"\s*(?:/|out of|of)\s*\d[\d.,]*(?:\s+\p{L}+)?|\s*[%\p{Sc}★⭐*]|\s+\p{L}+\.?"
_LABEL = r"(?:\s*[-–—:=(]\s*|\.\s+)(?P<label>\p{L}.*?)\)?"  # as in `4 - Good`, which has no unit
_ANNOTATED = rf"(?i)^(?P<currency>\p{{Sc}}?)\s*(?P<number>{_NUMBER})(?:(?P<unit>{_UNIT})|{_LABEL})?$"
_UNIT_NOISE = re.compile(r"(?<=\d)\s+[^\W\d_]+$|\s|s?\.?$")


class NumberFormat(IntFlag):
    PLAIN = 0
    POINT = 1  # 3.5 or 1,234.5
    COMMA = 2  # 3,0 or 1.234,5
    AMBIGUOUS = 4  # 1,234
    OTHER_MARK = 8  # not the mark that the `decimal` setting gives
    TEXT = 16
    CHOICES = 32  # 1,2: a decimal comma, or two answers to one question


class FormatExamples(NamedTuple):
    """The formats that occur in a column, each with its smallest value and its row count."""

    examples: dict[int, str]
    row_counts: dict[int, int]

    @property
    def formats(self) -> NumberFormat:
        return NumberFormat(reduce(or_, self.examples, 0))

    def quote_example(self, formats: NumberFormat) -> str:
        matches = [format for format in self.examples if format & formats]
        row_count = format_row_count(sum(self.row_counts[format] for format in matches))
        example = min(self.examples[format] for format in matches)
        return f"{format_values([example])} ({row_count} of this form)"


def has_number_type(values: pa.Array) -> bool:
    return is_numeric(values.type) or pa.types.is_boolean(values.type)


def cast_to_float64(values: pa.Array) -> pa.Array:
    if pa.types.is_decimal(values.type):  # Arrow's direct cast is not correctly rounded
        values = values.cast(pa.string())
    return values.cast(pa.float64(), safe=False)


def to_finite_floats(values: pa.Array) -> np.ndarray:
    """Return `values` as float64, with NaN for a null or an infinity."""
    numbers = cast_to_float64(values).to_numpy(zero_copy_only=False)
    is_infinite = np.isinf(numbers)
    return np.where(is_infinite, np.nan, numbers) if is_infinite.any() else numbers


def parse_numbers(text: pa.Array, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each text's value, NaN if it has none, and its `NumberFormat`."""
    is_formatted = to_mask(text.is_valid()) & ~_match_simple(text, decimal)
    has_point = to_mask(pc.match_substring(text, ".")) & (decimal == "auto")
    formats = np.where(has_point, NumberFormat.POINT, NumberFormat.PLAIN).astype(np.int8)
    if is_formatted.any():
        formats[is_formatted] = _classify_formats(text.filter(is_formatted), decimal)
    plain = replace_where(text, is_formatted, lambda part: _normalize(part, formats[is_formatted], decimal))
    return to_finite_floats(plain), formats


def split_units(text: pa.Array, decimal: str) -> tuple[pa.Array, pa.Array, pa.Array]:
    """Return each text without its unit or label, the unit in a canonical spelling, and the label or null."""
    units, labels = pa.repeat("", len(text)), pa.nulls(len(text), pa.string())
    is_candidate = to_mask(text.is_valid()) & ~_match_simple(text, decimal)
    if not is_candidate.any():
        return text, units, labels
    candidates = text.filter(is_candidate)
    matches = pc.extract_regex(candidates, _ANNOTATED)
    currencies, numbers, suffixes, words = matches.flatten()
    distinct, indices = encode_distinct(suffixes.fill_null(""))
    spellings = [_UNIT_NOISE.sub("", re.sub("(out )?of ", "/", unit.lower())) for unit in distinct.tolist()]
    canonical = pc.binary_join_element_wise(currencies, pa.array(spellings, pa.string()).take(indices), "")
    return (
        pc.replace_with_mask(text, is_candidate, pc.coalesce(numbers, candidates)),
        pc.replace_with_mask(units, is_candidate, canonical.fill_null("")),
        pc.replace_with_mask(labels, is_candidate, pc.if_else(match_any(words, [""]), None, words)),
    )


def summarize_formats(name: str, text: pa.Array, formats: np.ndarray, row_counts: np.ndarray) -> Statistics:
    """Record an example and the row count of each format that occurs."""
    statistics = Statistics()
    for format in np.unique(formats[(row_counts > 0) & (formats != NumberFormat.PLAIN)]).tolist():
        mask = (row_counts > 0) & (formats == format)
        statistics.minima[name, "format", format] = pc.min(text.filter(mask)).as_py()
        statistics.sums[name, "format", format] = int(row_counts[mask].sum())
    return statistics


def parse_column(
    name: str, values: pa.Array, mask: np.ndarray, decimal: str
) -> tuple[np.ndarray, Statistics]:
    """Return a column's numbers, with NaN for a blank, and the formats of the rows that `mask` selects."""
    if has_number_type(values):
        return to_finite_floats(values), Statistics()
    distinct, indices = encode_distinct(values)
    parsed, formats = parse_numbers(cells := format_labels(distinct), decimal)
    return parsed[indices], summarize_formats(name, cells, formats, np.bincount(indices, mask, len(cells)))


def get_format_examples(statistics: Statistics, name: str) -> FormatExamples:
    return FormatExamples(*(get_group(part, name, "format") for part in (statistics.minima, statistics.sums)))


def find_mark_problems(examples: FormatExamples, description: str) -> Iterator[str]:
    """Yield the reasons why a column's decimal marks cannot be read in exactly one way."""
    formats, quote = examples.formats, examples.quote_example
    commas, setting = NumberFormat.COMMA | NumberFormat.CHOICES, format_setting_name("decimal")
    if NumberFormat.OTHER_MARK in formats:
        yield (
            f"{description} holds {quote(NumberFormat.OTHER_MARK)}, whose decimal mark is not the one that "
            f"{setting} gives. Correct the value or the setting"
        )
    if NumberFormat.POINT in formats and formats & commas:
        yield (
            f"{description} mixes decimal marks: {quote(NumberFormat.POINT)} and {quote(commas)}. "
            f"Use one mark, or, if the other separates thousands, give the decimal one in {setting}"
        )
    if NumberFormat.AMBIGUOUS in formats and not formats & commas:
        yield (
            f"{description} holds {quote(NumberFormat.AMBIGUOUS)}, whose comma may be a decimal mark or may "
            f"separate thousands. Set {setting} to ',' for the first or to '.' for the second"
        )


def _match_simple(text: pa.Array, decimal: str) -> np.ndarray:
    """True for the texts that Arrow can cast as they are."""
    return match_pattern(text, r"^-?\d+$" if decimal == "," else r"^-?\d+(?:\.\d+)?$")


def _build_number_pattern(mark: str) -> str:
    separators = _GROUP_SEPARATORS + ("," if mark == "." else ".")
    integer = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+)"
    return rf"^[-+{_MINUS}]?(?:{integer}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$"


def _classify_formats(text: pa.Array, decimal: str) -> np.ndarray:
    point, comma = (match_pattern(text, _build_number_pattern(mark)) for mark in ".,")
    choices = to_mask(pc.not_equal(*pc.extract_regex(text, _TWO_CHOICES).flatten()))
    has_point, has_comma = (to_mask(pc.match_substring(text, mark)) for mark in ".,")
    rules = {  # the first match applies
        "auto": [
            (point & ~has_comma & ~has_point, NumberFormat.PLAIN),
            (choices, NumberFormat.CHOICES),
            (point & comma & has_comma, NumberFormat.AMBIGUOUS),
            (point, NumberFormat.POINT),
            (comma, NumberFormat.COMMA),
        ],
        ".": [
            (point, NumberFormat.PLAIN),
            (choices, NumberFormat.OTHER_MARK | NumberFormat.CHOICES),
            (comma, NumberFormat.OTHER_MARK),
        ],
        ",": [(comma, NumberFormat.PLAIN), (point, NumberFormat.OTHER_MARK)],
    }[decimal]
    rules.append((match_any(pc.utf8_lower(text), ("true", "false")), NumberFormat.PLAIN))
    masks, formats = zip(*rules, strict=True)
    return np.select(masks, list(map(int, formats)), int(NumberFormat.TEXT))


def _normalize(text: pa.Array, formats: np.ndarray, decimal: str) -> pa.Array:
    """Return the texts in the syntax that Arrow casts, with null for those that are not numbers."""
    comma_formats = (NumberFormat.COMMA, NumberFormat.AMBIGUOUS, NumberFormat.CHOICES)
    text = pc.replace_substring_regex(pc.utf8_lower(text), rf"^\+|[{_GROUP_SEPARATORS}]", "")
    for old, new in ((_MINUS, "-"), ("true", "1"), ("false", "0")):
        text = pc.replace_substring(text, old, new)
    text = pc.if_else(
        np.isin(formats, comma_formats) | (decimal == ","),
        pc.replace_substring(pc.replace_substring(text, ".", ""), ",", "."),
        pc.replace_substring(text, ",", ""),
    )
    return pc.if_else(match_pattern(text, _FLOAT) & (formats != NumberFormat.TEXT), text, None)
