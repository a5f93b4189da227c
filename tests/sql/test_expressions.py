"""`where` and `define` on both engines, and the limits of the driver engine's subset."""

import os
import subprocess
import sys
from datetime import date, datetime

import pyarrow as pa
import pytest

from hcf_spark.errors import SettingsError, SparkRequiredError
from hcf_spark.sql.arrow import evaluate_expressions

TABLE = pa.table(
    {
        "item": ["7", "51", "100"],
        "year": [1999, 2025, None],
        "price": ["9.5", "9", "10"],
        "limit": ["10", "9", "9"],
        "note": ["n/a", "4.5", None],
        "judge land": ["FR", "US", "O'B"],
        "start": ["2026-01-02", "2026-02-01", "2025-12-31"],
        "end": ["2026-01-10", "2026-01-05", "2026-01-01"],
        "tags": [["x", "y"], ["y"], None],
        "usr": [{"country": "FR"}, None, {"country": "US"}],
    }
)


@pytest.mark.parametrize(
    ("where", "expected_items"),
    [
        ("int(item) > 50", ["51", "100"]),
        ("YEAR = 2025", ["51"]),
        ("item % 2 = 0", ["100"]),
        ('`judge land` IN ("FR", "O\'B")', ["7", "100"]),
        ("try_cast(note AS double) > 3", ["51"]),
        ("price > 9", ["7", "100"]),
        ("9 < trim(price)", ["7", "100"]),
        ("price BETWEEN -1 AND 9 OR price IN (10)", ["51", "100"]),
        ("price / 2 = 4.75", ["7"]),
        ("nullif(price, 9) IS NULL", ["51"]),
        ("price = limit", ["51"]),
        ("double(price) < limit", ["7"]),
        ("cast(price AS string) < limit", ["100"]),
        ("start < end", ["7", "100"]),
        ("start >= '2026-01-01'", ["7", "51"]),
        ("note <> 'n/a' AND note > 3", ["51"]),
        ("note = 'n/a' OR note > 5", ["7"]),
        ("array_contains(tags, 'x')", ["7"]),
        ("usr.country = 'US'", ["100"]),
        ("false", []),
    ],
)
def test_where_selects_rows(evaluate, where, expected_items):
    assert evaluate(TABLE, [], where)["item"].to_pylist() == expected_items


@pytest.mark.parametrize("where", ["price < limit", "price >= '9.1'", "greatest(price, limit) = '10'"])
def test_alphabetical_order_of_numbers_is_refused(evaluate, where):
    with pytest.raises(SettingsError, match=r"try_cast\(price AS double\)"):
        evaluate(TABLE, [], where)


def test_array_contains_propagates_nulls(evaluate):
    table = pa.table({"tags": [[], [], ["a", None], ["a", None], None], "tag": [None, "a", "a", "b", "a"]})
    result = evaluate(table, [("result", "array_contains(tags, tag)")], None)
    assert result["result"].to_pylist() == [None, False, True, None, None]


def test_long_ids_are_compared_exactly(evaluate):
    table = pa.table({"id": ["9007199254740992", "9007199254740993"]})
    assert evaluate(table, [], "id = 9007199254740993")["id"].to_pylist() == ["9007199254740993"]


def test_definitions_see_earlier_ones_and_replace_columns(evaluate):
    definitions = [("home", "`judge land` = 'FR'"), ("Year", "year + int(home)"), ("recent", "year >= 2000")]
    result = evaluate(TABLE, definitions, "recent")
    assert result.column_names == ["item", "Year", *TABLE.column_names[2:], "home", "recent"]
    assert result.select(["Year", "home"]).to_pydict() == {"Year": [2000, 2025], "home": [True, False]}


def test_a_definition_does_not_fail_on_filtered_rows(evaluate):
    assert evaluate(TABLE, [("score", "double(note)")], "note <> 'n/a'")["score"].to_pylist() == [4.5]


@pytest.mark.parametrize("where", ["yeer > 3", "item >", "year", "note > 3", "usr.city = 'x'", "item = 'a"])
def test_an_invalid_filter_names_its_setting(evaluate, where):
    with pytest.raises(SettingsError, match="--where"):
        evaluate(TABLE, [], where)


@pytest.mark.parametrize(
    "sql",
    [
        "yeer > 3",
        "1 +",
        "price - limit",
        "string(true) AND string(true)",
        "1 / (year - year)",
        "year % 0",
        "year / 0.0",
        "int(price)",
        "int(year) * 2000000",
        "date(note)",
    ],
)
def test_an_invalid_definition_names_its_setting(evaluate, sql):
    with pytest.raises(SettingsError, match="--define"):
        evaluate(TABLE, [("treated", sql)], None)


@pytest.mark.parametrize(
    "sql",
    [
        "hash(item)",
        "item RLIKE '1'",
        "string(year / 2)",  # the engines format doubles differently
        "year % 2.0",
        "'O''B'",  # depends on the Spark version
        r"'\N'",
        "double('3d')",
        "date('2026')",
        "upper('ß')",
        "to_date(start, 'yyyy-M-d')",
        "tags",
        "year" + " / 2" * 30,
    ],
)
def test_the_driver_refuses_what_it_cannot_translate_exactly(sql):
    with pytest.raises(SparkRequiredError, match=r"--define.* needs Spark"):
        evaluate_expressions(TABLE, [("result", sql)], None)


@pytest.mark.parametrize("template", ["(SELECT count(*) FROM '{}')", "read_text('{}')", "`read_text`('{}')"])
def test_the_driver_does_not_read_files(template, tmp_path):
    path = tmp_path / "other.csv"
    path.write_text("a\n1\n")
    with pytest.raises(SparkRequiredError):
        evaluate_expressions(TABLE, [("result", template.format(path))], None)


def test_quotes_in_names_and_literals_stay_text():
    table = pa.table({"a\"b'c": ["x"]})
    result = evaluate_expressions(table, [('d"e', "`a\"b'c` || \"' || {0} || '\"")], None)
    assert result['d"e'].to_pylist() == ["x' || {0} || '"]


def test_arrow_encodings_are_read_and_preserved():
    table = pa.table(
        {
            "category": pa.array(["a", "b"]).dictionary_encode(),
            "large": pa.array(["a", "b"], pa.large_string()),
            "unsigned": pa.array([255, 0], pa.uint8()),
            "nanos": pa.array([datetime(2026, 1, 2)] * 2, pa.timestamp("ns", "America/Los_Angeles")),
            "tags": pa.array([["a"], []], pa.large_list(pa.large_string())),
            "empty": pa.nulls(2),
        }
    )
    where = "category = large AND -unsigned < 0 AND array_contains(tags, 'a') AND empty IS NULL"
    result = evaluate_expressions(table, [("day", "date(nanos)")], where)
    assert result == table.slice(0, 1).append_column("day", [[date(2026, 1, 2)]])


def test_row_order_is_preserved_across_chunks():
    table = pa.Table.from_batches(pa.table({"i": pa.arange(0, 300_000)}).to_batches(10_000))
    result = evaluate_expressions(table, [("j", "i + 0")], "i % 3 = 0")
    assert result["i"].to_pylist() == result["j"].to_pylist() == list(range(0, 300_000, 3))


def test_an_empty_table_gets_typed_columns():
    result = evaluate_expressions(TABLE.slice(0, 0), [("cheap", "price < limit")], "year > 0")
    assert (result.num_rows, result["cheap"].type) == (0, pa.bool_())


def test_the_driver_uses_utc_in_any_local_time_zone():
    script = """
import pyarrow as pa
from hcf_spark.sql.arrow import evaluate_expressions
table = pa.table({"time": pa.array(range(0, 86400, 3600), pa.timestamp("s", "UTC"))})
print(evaluate_expressions(table, [("hour", "hour(time)")], "time >= '1970-01-01'")["hour"].to_pylist())
"""
    environment = {**os.environ, "TZ": "America/Los_Angeles"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.strip() == str(list(range(24)))
