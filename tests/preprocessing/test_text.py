"""Id text. Stored runs are compared by it, so it must never change."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from preprocessing.tables import collect_rows

from hcf_spark.config import Settings
from hcf_spark.preprocessing.columns import Role, select_columns
from hcf_spark.preprocessing.text import format_ids

ID_TEXTS = [
    (pa.string(), {"007": "007", "7 ": "7 ", "NA": "NA", "": None, "  ": None, "\t": "\t"}),
    (pa.string(), {"7.0": "7", "-3.00": "-3", "007.0": "007.0", "7.05": "7.05", "-0.0": "-0.0"}),
    (pa.dictionary(pa.int32(), pa.string()), {"7.0": "7", "a": "a"}),
    (pa.int64(), {2**53: "9007199254740992", 2**53 + 1: "9007199254740993"}),
    (pa.bool_(), {True: "true"}),
    (pa.decimal128(10, 2), {Decimal("70.00"): "70", Decimal("7.50"): "7.5", Decimal("0.00"): "0"}),
    (pa.decimal128(20, 10), {Decimal("1E-9"): "0.000000001", Decimal(0): "0"}),
    (pa.float64(), {7.0: "7", 2.0**40: "1099511627776", 0.5: "0.5", np.nan: None, -0.0: "0"}),
    (pa.float64(), {1e-4: "1.0E-4", 12345678.5: "1.23456785E7", 1e39: "1.0E39", -np.inf: "-Infinity"}),
    (pa.float64(), {2.0**63: "9223372036854776000"}),
    (pa.float32(), {0.1: "0.1", 3.0: "3"}),
    (pa.binary(), {b"\x00\xab": "00ab", b"": None}),
    (pa.date32(), {date(2026, 1, 31): "2026-01-31"}),
    (pa.timestamp("us"), {datetime(2026, 1, 31): "2026-01-31 00:00:00"}),
    (pa.timestamp("us"), {datetime(2026, 1, 31, 1, 2, 3, 500_000): "2026-01-31 01:02:03.5"}),
]


@pytest.mark.parametrize(("data_type", "expected"), ID_TEXTS)
def test_ids_have_the_text_of_earlier_releases(create_batches, data_type, expected):
    table = pa.table({"Id": pa.array([*expected, None], data_type)})
    ids = select_columns(create_batches(table), {"item": Role("id", "item_col")}, Settings(), "the table")
    actual = [row["item"] for row in collect_rows(ids)]
    assert sorted(actual, key=repr) == sorted([*expected.values(), None], key=repr)


def test_nanosecond_ids_stay_distinct():
    assert format_ids(pa.array([1, 10], pa.timestamp("ns"))).to_pylist() == [
        "1970-01-01 00:00:00.000000001",
        "1970-01-01 00:00:00.00000001",
    ]
