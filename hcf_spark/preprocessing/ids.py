"""Ids that a spreadsheet or a floating-point type has damaged, so that one id may stand for several."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hcf_spark.names import format_setting_name
from hcf_spark.preprocessing.counts import count_cells, format_counts, get_counts
from hcf_spark.preprocessing.statistics import Statistics
from hcf_spark.preprocessing.text import format_ids, match_pattern, may_contain, set_null, to_mask

ID_COLUMNS = ("evaluator", "item", "owner", "group", "stratum")
_SPREADSHEET_ERROR = r"^#(?:¿?\p{Lu}[\p{Lu}¡/0]+[!?]|¡[\p{Lu}/0]+!|N/?[ABDV]|BEZUG|##+)$|^Err:5\d\d$"
_SCIENTIFIC = r"^-?\d(?:[.,]\d+[eE]\+?|[eE]\+)0?(?:1[1-9]|[2-9]\d)$"  # R writes the exact id 100000 as 1e+05
_MIN_ZERO_FILLED_COUNT = 3  # distinct ids; a spreadsheet keeps 15 digits and fills the rest with zeros
_DECIMAL_FORMS = {".0": r"^\d+\.0$", ".00": r"^\d+\.00+$", "fraction": r"^\d+\.\d*[1-9]\d*$"}


def parse_ids(name: str, values: pa.Array, exact: bool) -> tuple[pa.Array, Statistics]:
    """Return the ids as text, with null for a spreadsheet's error, and the evidence of damage."""
    ids, statistics = format_ids(values, exact), Statistics()
    if exact or (pa.types.is_integer(values.type) and (pc.max(values).as_py() or 0) < 10**16):
        return ids, statistics
    masks = {}
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        masks["rounded"] = np.isfinite(numbers) & (np.abs(numbers) >= 2 / np.finfo(numbers.dtype).eps)
    elif may_contain(ids, b"+", b".", b","):
        masks["rounded"] = match_pattern(ids, _SCIENTIFIC)
    if may_contain(ids, b"#", b":"):
        masks["error"] = match_pattern(ids, _SPREADSHEET_ERROR)
    if (pc.max(lengths := pc.binary_length(ids)).as_py() or 0) > 16:
        is_long = to_mask(pc.greater(lengths, 16)) & to_mask(pc.ascii_is_decimal(ids))
        is_zero_filled = is_long & to_mask(pc.ends_with(ids, "00"))
        statistics.sums[name, "long"] = int(np.count_nonzero(is_long & ~is_zero_filled))
        masks["zero_filled"] = is_zero_filled
    if values.type == pa.string():
        has_integer = any(pc.ascii_is_decimal(part).true_count for part in (values[:1], values))
        statistics.sums[name, "integer"] = has_integer
        for form, pattern in _DECIMAL_FORMS.items() if may_contain(values, b".") else ():
            if example := pc.min(values.filter(pc.match_substring_regex(values, pattern))).as_py():
                statistics.minima[name, form] = example
    for form, mask in masks.items():
        statistics += count_cells(("id" if form == "error" else name, form), ids, mask)
    return set_null(ids, masks["error"]) if "error" in masks else ids, statistics


def find_id_problems(statistics: Statistics, name: str, column: str) -> Iterator[str]:
    """Yield a message if different ids of the role `name` would be read as one."""
    rounded, zero_filled = (get_counts(statistics, name, form) for form in ("rounded", "zero_filled"))
    if len(zero_filled) >= _MIN_ZERO_FILLED_COUNT and not statistics.sums[name, "long"]:
        rounded |= zero_filled
    if rounded:
        yield (
            f"the id column {column!r} holds {format_counts(rounded)}: long numbers that a spreadsheet or a "
            "floating-point type has rounded, so different ids may have become equal. Export the table again from "
            f"its source, with that column as text. If the ids are complete, add {format_setting_name('exact_ids')}"
        )
    examples = [statistics.minima[name, form] for form in _DECIMAL_FORMS if (name, form) in statistics.minima]
    if (name, "fraction") in statistics.minima and len(examples) + bool(statistics.sums[name, "integer"]) > 2:
        yield (
            f"the id column {column!r} holds both {examples[0]!r} and {examples[-1]!r}, so `7.0` and `7` may be "
            f"different ids. Add {format_setting_name('exact_ids')} to keep them apart, or spell each id one way"
        )
