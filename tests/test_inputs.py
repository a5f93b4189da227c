"""Where the tables are read, and which engine they get."""

import pandas as pd
import pytest

from hcf_spark import EvaluatorBias, inputs
from hcf_spark.config import Settings
from hcf_spark.engine import sizing
from hcf_spark.errors import PlatformError
from hcf_spark.simulate.marketplace import Marketplace
from hcf_spark.system import spark_status


@pytest.fixture(scope="module")
def ratings():
    return Marketplace(seed=1, ratings=4000, evaluators=60, items=200).world().ratings


@pytest.fixture
def without_spark(monkeypatch):
    monkeypatch.setattr(spark_status, "find_spec", lambda name: None)
    for module in (spark_status, inputs):
        monkeypatch.setattr(module, "find_active_session", lambda: None)


def get_engine_name(table, **settings):
    with EvaluatorBias(**settings).open_inputs(table) as opened:
        return opened.engine.name


@pytest.mark.parametrize(
    ("rating_count", "settings", "has_session", "memory_gb", "is_on_driver"),
    [
        (3_000_000, {}, True, 16, True),
        (3_000_001, {}, True, 16, False),
        (3_000_000, {}, True, 1, False),
        (20_001, {"method": "paper"}, True, 16, False),
        (20_000_000, {}, False, 16, True),
        (100_000_000, {}, False, 16, False),
        (1, {"engine": "spark"}, False, 16, False),
        (10**9, {"engine": "driver"}, True, 16, True),
    ],
)
def test_size_memory_and_session_choose_the_engine(
    monkeypatch, rating_count, settings, has_session, memory_gb, is_on_driver
):
    monkeypatch.setattr(sizing, "get_memory_limit", lambda: memory_gb * 2**30)
    assert (rating_count <= sizing.get_driver_rating_limit(Settings(**settings), has_session)) == is_on_driver


@pytest.mark.parametrize(
    ("rating_count", "settings", "expected"),
    [(3_000_000, {}, 10), (10**8, {}, 167), (100, {"parallelism": 7}, 7), (100_000, {"method": "paper"}, 20)],
)
def test_size_chooses_the_partition_count(rating_count, settings, expected):
    assert sizing.choose_partition_count(rating_count, Settings(**settings)) == expected


@pytest.mark.usefixtures("without_spark")
def test_a_table_beyond_memory_is_refused_before_it_is_read(ratings, monkeypatch):
    monkeypatch.setattr(sizing, "get_memory_limit", lambda: 2**20)
    assert get_engine_name(ratings, engine="driver") == "driver"
    monkeypatch.setattr(inputs, "read_table", None)
    with pytest.raises(
        PlatformError, match=rf"about {len(ratings):,} ratings.*pyspark is not installed.*local"
    ):
        get_engine_name(ratings)


@pytest.mark.usefixtures("without_spark")
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"engine": "spark"}, "`engine` is `spark`"),
        ({"where": "xxhash64(item) > 0"}, "(?i:xxhash64)"),
        ({"items": "main.shop.items"}, "main.shop.items"),
    ],
)
def test_what_needs_spark_is_named_where_it_is_not_installed(ratings, settings, cause):
    with pytest.raises(PlatformError, match=f"{cause}.*pyspark is not installed"):
        get_engine_name(ratings, **settings)


def test_a_small_spark_frame_needs_no_python_on_the_executors(spark, ratings, monkeypatch):
    monkeypatch.setattr("hcf_spark.spark.executors.prepare_executors", None)
    assert get_engine_name(spark.createDataFrame(ratings)) == "driver"


def test_sql_outside_the_translated_subset_runs_on_spark(spark, ratings):
    with EvaluatorBias(where="pmod(xxhash64(item), 2) = 0").open_inputs(ratings) as opened:
        expected = spark.createDataFrame(ratings).where("pmod(xxhash64(item), 2) = 0").count()
        assert (opened.engine.name, opened.prepared.usable_count) == ("driver", expected)


def test_a_window_of_a_long_history_collects_only_its_own_ratings(spark, ratings, monkeypatch):
    history = pd.concat(
        [ratings.assign(evaluator=ratings.evaluator + 10 * week, week=week) for week in range(4)]
    )
    history = history.assign(day="2026-01-0" + (history.week + 1).astype(str))
    estimator = EvaluatorBias(time="day", since="2026-01-04", rank=4)
    expected = estimator.fit(history)
    monkeypatch.setitem(sizing._MAX_DRIVER_RATINGS, "calibrated", len(ratings))
    with estimator.open_inputs(spark.createDataFrame(history)) as opened:
        assert (
            opened.prepared.rows.count_rows() == len(ratings) + history[history.week < 3].evaluator.nunique()
        )
    actual = estimator.fit(spark.createDataFrame(history))
    assert actual.summary == expected.summary
    assert actual.summary.statuses["no_usable_ratings"] == 30
