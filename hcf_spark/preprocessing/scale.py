"""The scale of the ratings, and the missing-value codes and typing errors that lie far outside it."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hcf_spark.config import Settings
from hcf_spark.engine.batches import Batches
from hcf_spark.errors import InputError
from hcf_spark.names import format_setting_name
from hcf_spark.preprocessing.counts import format_counts
from hcf_spark.preprocessing.reasons import filter_usable, set_column, set_rows_aside
from hcf_spark.preprocessing.statistics import Statistics, get_group
from hcf_spark.schema import SetAside
from hcf_spark.summary import Reading

_COMMON_MAXIMA = (*range(1, 11), 20, 100)
_MISSING_VALUE_CODE = re.compile(r"-1|-?(9+|9+[678]|[678]{2,}|8)")
_MAX_TYPO_SHARE = 0.005
_MIN_TOP_QUARTER_SHARE = 0.02  # an unbounded outcome has a thinner upper tail
_MIN_ROW_COUNT = 10  # fewer ratings are no evidence
_MAX_BINS_SHOWN = 5


class Bin(NamedTuple):
    low: float
    high: float
    row_count: int


def get_explicit_scale(settings: Settings) -> tuple[float, float] | None:
    low, _, high = settings.scale.partition(",")
    return (float(low), float(high)) if high else None


def build_outside_mask(ratings: np.ndarray | pa.Array, scale: tuple[float, float]) -> np.ndarray:
    ratings = np.asarray(ratings)
    return (ratings < scale[0]) | (ratings > scale[1])


def summarize_histogram(name: str, ratings: np.ndarray) -> Statistics:
    """Record a histogram whose bins each hold ratings of one sign that differ by about 2% at most."""
    values, counts = np.unique(ratings, return_counts=True)
    values, counts = values[~np.isnan(values)], counts[~np.isnan(values)]
    keys = np.sign(values) * (np.floor(32 * np.log2(np.abs(values) + (values == 0))) + 40_000)
    distinct_keys, starts = np.unique(keys, return_index=True)
    bin_keys = [(name, "bin", key) for key in distinct_keys.tolist()]
    columns = ((np.add, counts), (np.minimum, values + 0.0), (np.maximum, values + 0.0))  # -0.0 becomes 0.0
    sums, minima, maxima = (
        dict(zip(bin_keys, function.reduceat(column, starts).tolist(), strict=True))
        for function, column in columns
    )
    return Statistics(sums, minima, maxima)


def get_histogram(statistics: Statistics, name: str) -> list[Bin]:
    return [
        Bin(statistics.minima[name, "bin", key], statistics.maxima[name, "bin", key], row_count)
        for key, row_count in get_group(statistics.sums, name, "bin").items()
    ]


def detect_scale(bins: list[Bin]) -> tuple[float, float] | None:
    """Return the lowest and highest rating of the scale, if there clearly is one, with values apart from it."""
    for top in _COMMON_MAXIMA:
        bottom = -top if any(-top <= bin.low < -0.9 * top for bin in bins) else 0
        inside = [bin for bin in bins if bottom <= bin.low and bin.high <= top]
        outside = [bin for bin in bins if bin.low < bottom or top < bin.high]
        if outside and _fills_scale(inside, top) and _are_outliers(outside, inside, bottom, top):
            return inside[0].low, inside[-1].high
    return None


def set_outliers_aside(table: Batches, bins: list[Bin], bounds: tuple[float, float], column: str) -> Batches:
    """Set aside the ratings outside `bounds` if they are rare and remote. Raise InputError if they may be real.

    Evaluators who use another scale throughout keep their ratings, which the influence weights discount.
    """
    low, high = bounds
    inside = [bin for bin in bins if low <= bin.low <= high]
    outside = [bin for bin in bins if not low <= bin.low <= high]
    if not all(map(_is_code, outside)) and 2 * _count_on_other_scale(table, bounds) > _count_rows(outside):
        return table
    distance = min(max(bin.low - high, low - bin.high) for bin in outside)
    if distance < max(3 * high, 15 * _get_max_step(inside)) or not _is_rare(outside, inside):
        raise InputError(
            f"the rating column {column!r} holds {format_counts(format_largest_bins(outside))}, apart from the scale "
            f'of {low:g} to {high:g}. If that means "not rated", name it in {format_setting_name("missing_value")}, '
            f"or set {format_setting_name('scale')} to {low:g},{high:g}. If it is a rating, set that to any"
        )
    reason = SetAside.OUTSIDE_SCALE
    return table.map(lambda batch: set_rows_aside(batch, reason, build_outside_mask(batch["rating"], bounds)))


def describe_possible_code(table: Batches, bins: list[Bin]) -> Reading:
    """Describe a lowest rating of 0 or -1, which programs also store for a failure."""
    if len(bins) < 4 or (code := bins[0].high) not in (0, -1) or 4 * bins[0].row_count > _count_rows(bins):
        return Reading()

    def list_largest(batch: pa.RecordBatch) -> list[tuple[int, str]]:
        rows = batch.sort_by([("rows", "descending"), ("evaluator", "ascending")])[:_MAX_BINS_SHOWN]
        return [(-row["rows"], row["evaluator"]) for row in rows.to_pylist()]

    coded = table.map(lambda batch: filter_usable(batch.filter(pc.equal(batch["rating"], code))))
    largest = sorted(coded.aggregate("evaluator", {"rows": ("rating", "count")}).summarize(list_largest))
    counts = {evaluator: -negated_count for negated_count, evaluator in largest[:_MAX_BINS_SHOWN]}
    return Reading(possible_code=code, possible_code_count=bins[0].row_count, possible_code_evaluators=counts)


def find_excess_zeros(bins: list[Bin], column: str) -> Iterator[str]:
    """Yield a question if zeros far outnumber the lowest other ratings, and most ratings are much higher."""
    if len(bins) < 4 or bins[0].low != 0:
        return
    zeros, *others = bins
    step = min(above.low - below.low for below, above in pairwise(others))
    low_count = _count_rows([bin for bin in others if bin.low <= max(others[-1].high / 5, step)])
    total = _count_rows(bins)
    is_frequent = zeros.row_count >= max(_MIN_ROW_COUNT, total / 100, 3 * low_count)
    if is_frequent and low_count < _count_rows(others) / 10:
        yield (
            f"the rating column {column!r} holds {zeros.row_count:,} zeros ({zeros.row_count / total:.0%}), apart "
            f'from the other ratings. If 0 means "not rated", set {format_setting_name("missing_value")} to 0. '
            f"If they are real ratings, set {format_setting_name('scale')} to the lowest and highest, "
            f"as in 0,{others[-1].high:g}, or to any"
        )


def format_largest_bins(bins: list[Bin]) -> dict[str, int]:
    largest = sorted(bins, key=lambda bin: -bin.row_count)[:_MAX_BINS_SHOWN]
    return {f"{low:.15g}" + (f" to {high:.15g}" if high > low else ""): count for low, high, count in largest}


def _count_rows(bins: list[Bin]) -> int:
    return sum(bin.row_count for bin in bins)


def _fills_scale(inside: list[Bin], top: int) -> bool:
    if len(inside) < (2 if top == 1 else 3) or inside[-1].high < 0.95 * top:
        return False
    top_quarter = [bin for bin in inside if bin.high >= top - (top - inside[0].low) / 4]
    return _count_rows(top_quarter) >= max(_MIN_ROW_COUNT, _MIN_TOP_QUARTER_SHARE * _count_rows(inside))


def _is_code(bin: Bin) -> bool:
    return all(_MISSING_VALUE_CODE.fullmatch(f"{value:.15g}") for value in (bin.low, bin.high))


def _is_rare(bins: list[Bin], inside: list[Bin]) -> bool:
    return _count_rows(bins) <= max(1, _MAX_TYPO_SHARE * _count_rows(inside))


def _get_max_step(bins: list[Bin]) -> float:
    return max(above.low - below.high for below, above in pairwise(bins))


def _are_outliers(outside: list[Bin], inside: list[Bin], bottom: int, top: int) -> bool:
    margin = max(top / 2, 3, 2 * _get_max_step(inside))  # 8 continues the scale 1, 2, 3, 5

    def is_far(bin: Bin) -> bool:
        # Directly below 0, a negative code must be frequent and the scale long: -1, 0, 1, 2 is a scale too.
        is_separate = inside[0].low > 0 or (top >= 5 and not _is_rare([bin], inside))
        is_negative_code = bin.high < bottom == 0 and _is_code(bin) and is_separate
        return bin.low >= top + margin or bin.high <= bottom - margin or is_negative_code

    return all(map(is_far, outside)) and _is_rare([bin for bin in outside if not _is_code(bin)], inside)


def _count_on_other_scale(table: Batches, bounds: tuple[float, float]) -> int:
    """Count the ratings outside `bounds` of the evaluators who give several such ratings, and mostly such."""

    def sum_counts(batch: pa.RecordBatch) -> int:
        outside, total = batch["outside"].to_numpy(), batch["total"].to_numpy()
        return int(outside[(2 * outside > total) & (outside >= _MIN_ROW_COUNT)].sum())

    def hide_inside(rows: pa.RecordBatch) -> pa.RecordBatch:
        return set_column(rows, "rating", pc.if_else(build_outside_mask(rows["rating"], bounds), 1, None))

    marked = table.map(filter_usable).map(hide_inside)
    counts = marked.aggregate("evaluator", {"outside": ("rating", "count"), "total": ("set_aside", "count")})
    return counts.summarize(sum_counts)
