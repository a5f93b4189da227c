"""Number formatting: three significant digits, no exponents, and no share rounded to 0% or 100%."""

import math

from hcf_spark.summary import Interval

MISSING = "–"


def choose_decimals(*sizes: float | None) -> int:
    """Return the number of decimals that shows the largest of `sizes` to three significant digits."""
    largest = max((abs(size) for size in sizes if size and math.isfinite(size)), default=1.0)
    return min(max(2 - math.floor(math.log10(largest)), 0), 12)


def format_number(value: float | None, decimals: int, signed: bool = False) -> str:
    if value is None or not math.isfinite(value):
        return MISSING
    return f"{value:{'+' if signed and round(value, decimals) else ''}z,.{decimals}f}"


def format_effect(value: float) -> str:
    """Return `value` to two significant digits."""
    return format_number(value, max(choose_decimals(value) - 1, 0))


def format_percent(share: float) -> str:
    if not math.isfinite(share):
        return MISSING
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share:.0%}" if 0.095 <= share < 0.99 else f"{share * 100:.1f}".removesuffix(".0") + "%"


def format_probability(value: float | None) -> str:
    return "<0.001" if value is not None and value < 0.001 else format_number(value, 3)


def format_share(part: int, total: int) -> str:
    return format_percent(part / total) if total else MISSING


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_effect_interval(interval: Interval, dropped_decimals: int = 0) -> str:
    values = interval.estimate, interval.low, interval.high
    decimals = max(choose_decimals(*values) - dropped_decimals, 0)
    return _format_interval(*(format_number(value, decimals, signed=True) for value in values))


def format_share_interval(interval: Interval) -> str:
    return _format_interval(*map(format_percent, (interval.estimate, interval.low, interval.high)))


def _format_interval(estimate: str, low: str, high: str) -> str:
    return estimate if estimate == MISSING else f"{estimate} (95% interval {low} to {high})"
