"""When a rating was given, in Unix seconds. A time without a zone is taken as UTC."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hcf_spark.config import Settings
from hcf_spark.engine.batches import Batches
from hcf_spark.errors import InputError
from hcf_spark.names import format_setting_name
from hcf_spark.preprocessing.counts import count_cells, format_counts, get_counts
from hcf_spark.preprocessing.dates import SECONDS_PER_DAY, parse_dates
from hcf_spark.preprocessing.numbers import has_number_type, to_finite_floats
from hcf_spark.preprocessing.reasons import set_column, set_rows_aside
from hcf_spark.preprocessing.statistics import MAX_DISTINCT_VALUES, Statistics
from hcf_spark.preprocessing.text import encode_distinct, format_labels, match_pattern, set_null, to_mask
from hcf_spark.schema import SetAside

Window = tuple[float | None, float | None]

_MIN_UNIX_SECONDS = 1e8  # March 1973
_MAX_ZONE_MINUTES = 18 * 60
_NUMBER = r"^-?\d+(?:\.\d+)?(?:[eE]\+?\d+)?$"
# Arrow's cast fails on an invalid date, so this matches only valid ones. February 29 is left to `parse_dates`.
_MONTH_DAY = r"(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31"
_ISO = rf"^\d{{4}}-(?:{_MONTH_DAY})(?:[T ](?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d{{1,6}})?)?Z?)?$"
_CLOCK = (
    r"(?i)(?:T|\b)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?\s*"
    r"(?:(?P<meridiem>[ap])\.?m\b\.?)?\s*(?:(?:Z|UTC|GMT)\b)?\s*"
    # A zone name after an offset only repeats it. `GMT+1` is east of Greenwich, unlike in POSIX.
    r"(?:(?P<sign>[-+])(?P<zone_hour>\d\d?)(?::?(?P<zone_minute>\d\d))?\b(?:\s*[(\[].*[)\]]|\s+[A-Z]{3,5}$)?)?"
)
_COMPACT = r"^(\d{4})(\d\d)(\d\d)[T _-](\d\d):?(\d\d):?(\d\d)"
_MAX_FUTURE_SECONDS = 5 * 365 * SECONDS_PER_DAY


def parse_times(values: pa.Array) -> dict[str, pa.Array]:
    """Return `time` for the values that can be parsed on their own.

    The other values of a text column get their `date` as text and their `time_of_day` in seconds, and keep their
    cell as `time_text`.
    """
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return {"time": pa.array(_cast_to_seconds(values), from_pandas=True)}
    if has_number_type(values):
        return {"time": pa.array(_convert_numbers(to_finite_floats(values)), from_pandas=True)}
    distinct, indices = encode_distinct(values)
    text = format_labels(distinct)
    seconds = _convert_numbers(to_finite_floats(set_null(text, ~match_pattern(text, _NUMBER))))
    is_iso = match_pattern(text, _ISO)
    seconds[is_iso] = _cast_to_seconds(pc.ascii_rtrim(text.filter(is_iso), "Z"))
    text = set_null(text, ~np.isnan(seconds))
    date, time_of_day = _split_clock(pc.replace_substring_regex(text, _COMPACT, r"\1-\2-\3 \4:\5:\6"))
    columns = {"time": seconds, "date": date, "time_of_day": time_of_day, "time_text": text}
    return {name: pa.array(column, from_pandas=True).take(indices) for name, column in columns.items()}


def build_time_conditions(columns: dict[str, pa.Array], window: Window) -> dict[SetAside, np.ndarray]:
    is_missing = to_mask(columns["time"].is_null())
    if "date" in columns:
        is_missing = is_missing & to_mask(columns["date"].is_null())
    is_outside = _build_outside_mask(columns["time"], window)
    return {SetAside.MISSING_TIME: is_missing, SetAside.OUTSIDE_WINDOW: is_outside}


def summarize_times(columns: dict[str, pa.Array], is_validated: np.ndarray) -> Statistics:
    """Record the minimum and the largest magnitude of `time`, and the distinct dates that remain to be parsed."""
    statistics = Statistics()
    if (magnitude := pc.max(pc.abs(columns["time"])).as_py()) is not None:
        statistics.minima["time"], statistics.maxima["time"] = pc.min(columns["time"]).as_py(), magnitude
    if "date" in columns:
        statistics.sets["date"] = set(columns["date"].filter(is_validated).unique().drop_null().to_pylist())
    return statistics


def complete_times(table: Batches, dates: set[str], window: Window, settings: Settings) -> Batches:
    """Parse a column's distinct `dates` on the driver, and return `table` with `time` completed."""

    def quote_cell(date: str) -> str:
        def count_matches(batch: pa.RecordBatch) -> Statistics:
            return count_cells(("time", "cell"), batch["time_text"], to_mask(pc.equal(batch["date"], date)))

        cell, row_count = min(get_counts(table.summarize(count_matches), "time", "cell").items())
        return format_counts({cell: row_count})

    description = f"the time column {settings.time!r}"
    if len(dates) >= MAX_DISTINCT_VALUES:
        setting = format_setting_name("time")
        raise InputError(f"{description} holds text such as {quote_cell(min(dates))}: change {setting}")
    midnights = parse_dates(dates, settings.date_order, description, quote_cell)
    return table.map(partial(_add_dates, pa.array(list(midnights)), pa.array(midnights.values()), window))


def find_time_problems(statistics: Statistics, settings: Settings) -> Iterator[str]:
    """Yield a message if all times are before 1974 or far in the future, so that they are no Unix times."""
    if "time" not in statistics.maxima or statistics.sets.get("date"):
        return
    magnitude, earliest = statistics.maxima["time"], statistics.minima["time"]
    if magnitude < _MIN_UNIX_SECONDS or earliest > time.time() + _MAX_FUTURE_SECONDS:
        yield (
            f"the time column {settings.time!r} holds only numbers up to {magnitude:,.0f} as Unix seconds, which is "
            f"{np.datetime64(int(magnitude), 's')}. Make dates of them with {format_setting_name('define')}, as in "
            "\"day=date_add('1899-12-30', int(serial))\" for a spreadsheet's days, or name another column"
        )


def _add_dates(dates: pa.Array, midnights: pa.Array, window: Window, batch: pa.RecordBatch) -> pa.RecordBatch:
    parsed = pc.add(midnights.take(pc.index_in(batch["date"], dates)), batch["time_of_day"])
    batch = set_column(batch, "time", pc.coalesce(batch["time"], parsed))
    return set_rows_aside(batch, SetAside.OUTSIDE_WINDOW, _build_outside_mask(batch["time"], window))


def _build_outside_mask(times: pa.Array, window: Window) -> np.ndarray:
    seconds, (start, end) = times.to_numpy(zero_copy_only=False), window
    return (seconds < (-np.inf if start is None else start)) | (seconds >= (np.inf if end is None else end))


def _cast_to_seconds(values: pa.Array) -> np.ndarray:
    return to_finite_floats(values.cast(pa.timestamp("us"), safe=False).cast(pa.int64())) / 1e6


def _convert_numbers(numbers: np.ndarray) -> np.ndarray:
    """Convert compact times such as 2026 and 20260131, or Unix time in the unit that gives 1973 to 5138."""
    divisors = np.array([1, 1e3, 1e6, 1e9, np.nan])
    seconds = numbers / divisors[np.searchsorted([1e11, 1e14, 1e17, 1e20], np.abs(numbers), side="right")]
    for digit_count in (4, 8, 12, 14, 17):  # with 10 digits, current Unix seconds would match
        unit = 10.0 ** (digit_count - 4)
        if len(rows := np.flatnonzero((numbers >= 1800 * unit) & (numbers < 2201 * unit))):
            digits = np.round(numbers[rows] * 10.0 ** (14 - digit_count)).astype(np.int64)
            text = pa.array(digits + (digit_count == 4) * 101_000_000).cast(pa.string())
            times = pc.strptime(text, "%Y%m%d%H%M%S", "s", error_is_null=True)
            is_valid = to_mask(pc.equal(pc.day(times), digits // 10**6 % 100)) | (digit_count == 4)
            seconds[rows[is_valid]] = _cast_to_seconds(times.filter(is_valid))
    return seconds


def _split_clock(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return each text without its time of day, and that time in seconds. An invalid one stays in the text."""
    matches = pc.extract_regex(text, _CLOCK)
    groups = {field.name: pc.struct_field(matches, field.name).fill_null("") for field in matches.type}
    hour, minute, second, zone_hour, zone_minute = (
        to_finite_floats(pc.ascii_lpad(groups[name], 1, "0"))
        for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    hour = np.where(match_pattern(groups["meridiem"], "."), hour % 12, hour)
    hour += 12 * match_pattern(groups["meridiem"], "[pP]")
    zone = (60 * zone_hour + zone_minute) * np.where(match_pattern(groups["sign"], "-"), -1, 1)
    is_valid = (hour < 24) & (abs(zone) <= _MAX_ZONE_MINUTES)
    is_valid &= np.maximum.reduce([minute, second, zone_minute]) < 60
    microseconds = to_finite_floats(pc.ascii_rpad(groups["fraction"], 6, "0"))
    seconds = ((3600 * hour + 60 * (minute - zone) + second) * 1e6 + microseconds) / 1e6
    dates = pc.ascii_trim(pc.replace_substring_regex(text, _CLOCK, " "), " ")
    return pc.if_else(is_valid, dates, text), seconds
