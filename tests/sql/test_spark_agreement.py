"""The driver engine gives Spark's answer, and the session's settings do not change that answer."""

from datetime import UTC, datetime, timedelta
from functools import partial

import pyarrow as pa
import pytest
from sql.sql_generator import generate_expressions, generate_table

from hcf_spark.errors import SettingsError, SparkRequiredError
from hcf_spark.sql.arrow import evaluate_expressions

BATCH_SIZE = 40  # expressions per Spark query
EXHAUSTIVE = [pytest.param(seed, 1 + seed % 3, marks=pytest.mark.exhaustive) for seed in range(1, 7)]


def get_values(column):
    return ["NaN" if value != value else value for value in column.to_pylist()]


@pytest.mark.parametrize(("seed", "depth"), [(0, 0), *EXHAUSTIVE])
def test_generated_expressions_match_spark(evaluate_on_spark, seed, depth):
    table, expressions = generate_table(seed), generate_expressions(seed, depth)
    results = []
    for sql in expressions:
        try:
            results.append((sql, evaluate_expressions(table, [("result", sql)], None)["result"]))
        except SparkRequiredError:
            assert depth > 0, sql  # each template is in the subset; some combinations are not
        except SettingsError:
            with pytest.raises(SettingsError, match="failed on a row"):
                evaluate_on_spark(table, [("result", sql)], None)
    assert len(results) > 0.8 * len(expressions)
    for start in range(0, len(results), BATCH_SIZE):
        batch = results[start : start + BATCH_SIZE]
        definitions = [(f"result_{index}", sql) for index, (sql, _) in enumerate(batch)]
        expected = evaluate_on_spark(table, definitions, None).sort_by("row_index")
        for (name, sql), (_, actual) in zip(definitions, batch, strict=True):
            assert get_values(actual) == get_values(expected[name]), sql
            assert actual.type == expected[name].type, sql


def test_session_settings_are_overridden_and_restored(spark, evaluate_on_spark, request):
    settings = {"spark.sql.session.timeZone": "America/Los_Angeles", "spark.sql.ansi.enabled": "false"}
    for key, value in settings.items():
        request.addfinalizer(partial(spark.conf.set, key, spark.conf.get(key)))
        spark.conf.set(key, value)
    times = [datetime(2026, 1, 2, tzinfo=UTC) + timedelta(hours=hour) for hour in range(24)]
    table = pa.table({"time": times, "price": ["9.5"] * 24, "limit": ["10"] * 24})

    result = evaluate_on_spark(table, [("hour", "hour(time)")], "time >= '2026-01-02' AND price > 9")
    assert sorted(result["hour"].to_pylist()) == list(range(24))
    with pytest.raises(SettingsError, match=r"try_cast\(price AS double\)"):
        evaluate_on_spark(table, [], "price < limit")
    assert {key: spark.conf.get(key) for key in settings} == settings


@pytest.mark.exhaustive
def test_an_unset_session_setting_stays_unset(spark, evaluate_on_spark):
    spark.conf.unset("spark.sql.ansi.enabled")
    evaluate_on_spark(pa.table({"a": [1]}), [], "a > 0")
    assert spark.conf.get("spark.sql.ansi.enabled", None) is None


@pytest.mark.exhaustive
def test_spark_runs_expressions_outside_the_subset(evaluate_on_spark):
    table = pa.table({"price": ["9.5", "9", "12"], "tags": [["a"], ["a"], ["b"]]})
    where = "exists(tags, tag -> tag < 'b') AND regexp_extract(price, '[0-9.]+', 0) > 9"
    assert evaluate_on_spark(table, [], where)["price"].to_pylist() == ["9.5"]
