"""Arrow tables keep their values and types through a session. Also a script, for other kinds of session."""

import sys
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from hcf_spark.spark.arrow import from_arrow, to_arrow
from hcf_spark.spark.session import get_session

TABLE = pa.table(
    {
        "evaluator": ["007", None],
        "n": pa.array([3, None], pa.int32()),
        "theta": [-0.5, None],
        "flagged": [True, None],
        "day": [date(2026, 1, 5), None],
        "time": [datetime(2026, 1, 5, 12, tzinfo=UTC), None],
    }
)


def assert_round_trip(spark):
    for table in (TABLE, TABLE.schema.empty_table()):
        result = to_arrow(from_arrow(table, spark))
        assert (result.schema.types, result.to_pylist()) == (table.schema.types, table.to_pylist())


def test_round_trip(spark):
    assert_round_trip(spark)


@pytest.mark.spark
def test_round_trip_through_spark_connect(connect_url, tmp_path):
    from deploy.servers import ROOT, read_log_tail, run_process

    environment = {"SPARK_REMOTE": connect_url, "PYTHONPATH": ROOT, "TZ": "America/Los_Angeles"}
    with run_process([sys.executable, __file__], tmp_path / "client.log", **environment) as client:
        assert client.wait(300) == 0, read_log_tail(client.log)


if __name__ == "__main__":
    assert_round_trip(get_session())
