"""Dates as people type them. A column's dates are parsed together, since one may show the order of the rest."""

import re
import zoneinfo
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from itertools import product

from hcf_spark.config import Settings
from hcf_spark.errors import InputError, SettingsError
from hcf_spark.names import format_setting_name

SECONDS_PER_DAY = 86_400
_IGNORED_WORDS = re.compile(
    r"\b(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|of|at)\b|(?<=\d)(?:st|nd|rd|th)\b|(?<=\bsep)t\b"
)
_ZONE_NAME = re.compile(r"\b(?!OCT|SEPT|SAT|AUGUST)(?:[A-Z]{2,4}T|MSK)\b")
_NAMED_MONTH_FORMATS = ["%d %b %y", "%d %b %Y", "%b %d %y", "%b %d %Y", "%Y %b %d", "%b %Y"]
_UNAMBIGUOUS_FORMATS = ["%Y %m %d", "%Y %m", *_NAMED_MONTH_FORMATS]
_UNAMBIGUOUS_FORMATS += [format.replace("%b", "%B") for format in _NAMED_MONTH_FORMATS]
_FORMATS_BY_ORDER = {"dmy": ["%d %m %Y", "%d %m %y"], "mdy": ["%m %d %Y", "%m %d %y"], "ymd": ["%y %m %d"]}


def parse_dates(
    texts: Iterable[str], order: str, description: str, quote: Callable[[str], str] = repr
) -> dict[str, float]:
    """Return the start of each date, in Unix seconds. `quote` formats a date's cell for a message."""
    unambiguous = _parse_with_formats(texts := set(texts), _UNAMBIGUOUS_FORMATS)
    remaining = sorted(texts - unambiguous.keys())
    orders = ("dmy", "mdy") if order == "auto" else (order,)
    candidates = [_parse_with_formats(remaining, _FORMATS_BY_ORDER[name]) for name in orders]
    setting = format_setting_name("date_order")
    for text in remaining:
        if not any(text in dates for dates in candidates):
            raise InputError(
                f"{description} holds {quote(text)}, which is not a date"
                + ("" if order == "auto" else f" in the order {order} of {setting}")
                + ". Write it as 2026-01-31, or as 2026-01-31 14:05"
            )
    complete = [dates for dates in candidates if len(dates) == len(remaining)]
    if not complete:
        conflicts = (quote(next(text for text in remaining if text not in dates)) for dates in candidates)
        raise InputError(
            f"{description} has the day both before and after the month: {', '.join(conflicts)}. Use one order"
        )
    if ambiguous := [text for text in remaining if complete[0][text] != complete[-1][text]]:
        raise InputError(
            f"{description} holds {quote(ambiguous[0])}, and nothing shows whether the day or the month "
            f"comes first. Set {setting} to dmy or to mdy"
        )
    midnights = unambiguous | complete[0]
    for text, zone in [(date, name) for date in sorted(texts) for name in _ZONE_NAME.findall(date)]:
        if len(offsets := _load_zone_offsets().get(zone, set())) != 1:
            raise InputError(
                f"{description} holds {quote(text)}, and {zone} is not the name of exactly one time zone. Give its "
                f"offset with {format_setting_name('define')}, as in \"day=replace(day, '{zone}', '-06:00')\""
            )
        midnights[text] -= min(offsets)
    return midnights


@cache
def _load_zone_offsets() -> dict[str | None, set[float]]:
    """Return the offsets from UTC, in seconds, that each abbreviation has in the time zone database."""
    offsets: dict[str | None, set[float]] = {}
    for zone, month in product(zoneinfo.available_timezones(), (1, 7)):
        time = datetime(2025, month, 1, tzinfo=zoneinfo.ZoneInfo(zone))
        offsets.setdefault(time.tzname(), set()).add(time.replace(tzinfo=UTC).timestamp() - time.timestamp())
    return offsets | {"PST": {-8 * 3600}}  # as RFC 5322 defines it; the database gives it to Manila too


def parse_window(settings: Settings) -> tuple[float | None, float | None]:
    """Return the first instant inside the time window and the first after it, in Unix seconds."""
    since, until, order = settings.since, settings.until, settings.date_order
    start = None if since is None else _parse_interval(since, "since", order)[0]
    end = None if until is None else _parse_interval(until, "until", order)[1]
    if start is not None and end is not None and start >= end:
        raise SettingsError(" is after ".join(map(format_setting_name, ("since", "until"))) + ": swap them")
    return start, end


def _parse_interval(text: str, setting: str, order: str) -> tuple[float, float]:
    """Return the start and the end of a month, a day or an instant."""
    if re.fullmatch(r"\d{9,10}|\d{12,13}", text):
        start = int(text) / (1 if len(text) <= 10 else 1000)
        return start, start + 1e-6
    with suppress(ValueError):
        instant = datetime.fromisoformat(text)
        start = instant.replace(tzinfo=instant.tzinfo or UTC).timestamp()
        return start, start + (1e-6 if len(text) > len("2026-01-31") else SECONDS_PER_DAY)
    try:
        [start] = parse_dates([text], order, format_setting_name(setting)).values()
    except InputError as error:
        raise SettingsError(str(error)) from None
    if len(_split_tokens(text)) == 3:
        return start, start + SECONDS_PER_DAY
    return start, datetime.fromtimestamp(start + 31 * SECONDS_PER_DAY, UTC).replace(day=1).timestamp()


def _split_tokens(text: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", _IGNORED_WORDS.sub(" ", _ZONE_NAME.sub(" ", text).lower()))


def _parse_with_formats(texts: Iterable[str], formats: list[str]) -> dict[str, float]:
    """Return the Unix seconds of the texts that match one of `formats`. The first match applies."""
    import pandas as pd

    texts = [text for text in texts if not re.search(r"\d:\d\d", text)]  # an invalid time of day
    tokens = pd.Series({text: " ".join(_split_tokens(text)) for text in texts}, dtype=object)
    tokens = tokens[~tokens.isin(["now", "today"])]  # pandas would return the current time
    seconds: dict[str, float] = {}
    for format in formats:
        dates = pd.to_datetime(tokens, format=format, errors="coerce").dropna()
        seconds |= dates.dt.as_unit("s").astype("int64").astype(float).to_dict()
        tokens = tokens.drop(dates.index)
    return seconds
