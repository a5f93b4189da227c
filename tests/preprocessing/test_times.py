"""When a rating was given."""

import re
from datetime import date
from functools import partial

import pandas as pd
import pytest
from preprocessing.tables import collect_usable, create_ratings

from hcf_spark.config import Settings
from hcf_spark.errors import InputError, SettingsError
from hcf_spark.preprocessing.dates import parse_dates, parse_window
from hcf_spark.preprocessing.prepare import validate_settings

DAY = pd.Timestamp("2026-03-29", tz="UTC").timestamp()
HOUR = 3600


@pytest.fixture
def set_session_time_zone(engine_name, request):
    if engine_name == "spark":
        conf, key = request.getfixturevalue("spark").conf, "spark.sql.session.timeZone"
        request.addfinalizer(partial(conf.set, key, conf.get(key)))
        conf.set(key, "Europe/Paris")  # whose clocks skip 02:30 on DAY


@pytest.mark.usefixtures("set_session_time_zone")
def test_times_as_people_type_them(prepare):
    spellings = {
        "2026-03-29": 0, "2026-03-29T02:30:00Z": 2.5, "2026-03-29 02:30": 2.5, "2026-03-29T04:30:00.0+02:00": 2.5,
        "29/03/2026": 0, "29.3.26 14:30": 14.5, "March 29th, 2026 at 2:30 PM": 14.5, "29-Mar-26 12:30 am": 0.5,
        "Sun Mar 29 02:30:00 UTC 2026": 2.5, "2026/3/29": 0, "20260329": 0, f"{DAY:.0f}": 0, f"{DAY:.0f}000": 0,
        "01/04/2026": 72, "20260329143000": 14.5, "202603291430": 14.5, "20260329T143000Z": 14.5,
        "Sun Mar 29 02:30:00 PST 2026": 10.5, "29 Mar 2026 14:30 CEST": 12.5, "29 Mar 2026 14:30 GMT+1": 13.5,
        "Sun Mar 29 2026 14:30:00 GMT+0200 (CEST)": 12.5, "2026-03-29 14:30:00 +0200 CEST": 12.5,
    }  # fmt: skip
    prepared = prepare(create_ratings(evaluator=list(spellings), at=list(spellings)), time="at")
    assert {
        text: (time - DAY) / HOUR for text, time in collect_usable(prepared, "evaluator", "time")
    } == spellings


@pytest.mark.parametrize(
    ("value", "hours"),
    [
        (pd.Timestamp("2026-03-29 02:30"), 2.5),
        (pd.Timestamp("2026-03-29 02:30", tz="Asia/Tokyo"), -6.5),
        (date(2026, 3, 29), 0),
        (int(DAY + HOUR) * 1000, 1),
    ],
)
@pytest.mark.usefixtures("set_session_time_zone")
def test_times_with_a_type(prepare, value, hours):
    assert (
        collect_usable(prepare(create_ratings(at=[value] * 2), time="at"), "time") == [DAY + hours * HOUR] * 2
    )


@pytest.mark.usefixtures("set_session_time_zone")
def test_a_window_includes_both_of_its_days(prepare):
    times = ["2026-01-31 23:59", "2026-02-01", "28/02/2026 23:59", "1 March 2026", "2026-03-01", None]
    prepared = prepare(create_ratings(at=times), time="at", since="1 Feb 2026", until=date(2026, 2, 28))
    assert collect_usable(prepared, "evaluator") == ["1", "2"]
    assert prepared.set_aside == {"missing_time": 1, "outside_window": 3}


@pytest.mark.parametrize(
    ("until", "end"),
    [("2026-03", DAY + 72 * HOUR), ("2026-03-29T01:00+01:00", DAY), (f"{DAY:.0f}", DAY), ("03/28/2026", DAY)],
)
def test_a_window_may_end_with_a_month_or_an_instant(until, end):
    assert parse_window(Settings(time="at", until=until)) == (None, pytest.approx(end, abs=1e-3))


@pytest.mark.parametrize(
    ("ends", "message"),
    [
        ({"since": "01/02/2026"}, "--since.*--date-order"),
        ({"since": "2026-02-02", "until": "2026-02-01"}, "swap"),
    ],
)
def test_an_ambiguous_or_empty_window_is_refused(ends, message):
    with pytest.raises(SettingsError, match=message):
        validate_settings(Settings(time="at", **ends))


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["01/02/2026", "03/03/2026"], "'01/02/2026'.*day or the month comes first.*--date-order"),
        (["13/02/2026", "02/13/2026"], "both before and after the month: '02/13/2026', '13/02/2026'"),
        (["2026-02-30"], "'2026-02-30', which is not a date"),
        (["today"], "'today', which is not a date"),
    ],
)
def test_days_are_never_guessed(texts, message):
    with pytest.raises(InputError, match=message):
        parse_dates(texts, "auto", "the column")


def test_the_order_of_day_and_month_is_a_setting():
    days = [parse_dates(["03/04/26"], order, "the column")["03/04/26"] for order in ("dmy", "mdy", "ymd")]
    assert [str(pd.Timestamp(day, unit="s").date()) for day in days] == [
        "2026-04-03",
        "2026-03-04",
        "2003-04-26",
    ]


def test_week_numbers_are_not_taken_for_1970(prepare):
    with pytest.raises(InputError, match=r"numbers up to 52.*--define"):
        prepare(create_ratings(week=[1, 52]), time="week")


@pytest.mark.parametrize("text", ["2026-02-29", "2026-01-31 24:00", "25 12:60", "2026-01-31 12:00+19:00"])
def test_an_invalid_date_or_time_is_quoted(prepare, text):
    with pytest.raises(InputError, match=rf"'{re.escape(text)}' \(1 row\), which is not a date"):
        prepare(create_ratings(at=["2024-02-29", text]), time="at")


@pytest.mark.usefixtures("set_session_time_zone")
def test_a_zoned_timestamp_is_unchanged_by_the_join_with_the_items(prepare):
    table = create_ratings(at=[pd.Timestamp("2026-03-29 02:30", tz="Asia/Tokyo")] * 2)
    prepared = prepare(table, {"item": [0, 1], "treated": [1, 0]}, time="at")
    assert collect_usable(prepared, "time") == [DAY - 6.5 * HOUR] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [("Jan 5 2026 10:00 IST", "IST is not the name of exactly one"), ("Jan 35 10:00:00 2026", "not a date")],
)
def test_a_message_quotes_the_cell_with_its_time_of_day(prepare, text, message):
    with pytest.raises(InputError, match=rf"'{text}' \(2 rows\).*{message}"):
        prepare(create_ratings(at=[text, text, "2026-01-05"]), time="at")
