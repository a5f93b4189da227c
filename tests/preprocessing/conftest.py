from uuid import uuid4

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hcf_spark.config import Settings
from hcf_spark.engine import batches
from hcf_spark.preprocessing.prepare import prepare_ratings

PARTITION_COUNT = 3
# The Spark variants that `make test` runs. Together they use every operation of `Batches`.
SPARK_SMOKE_TESTS = {
    "test_all_problems_are_in_one_message",
    "test_every_row_counts_under_its_first_reason",
    "test_a_defined_column_serves_in_any_role_and_sees_the_items",
    "test_a_wide_table_gives_a_row_for_each_filled_cell",
    "test_a_zoned_timestamp_is_unchanged_by_the_join_with_the_items",
    "test_results_do_not_depend_on_batch_boundaries_or_row_order",
}


def pytest_generate_tests(metafunc):
    if "engine_name" in metafunc.fixturenames:
        is_smoke_test = metafunc.function.__name__ in SPARK_SMOKE_TESTS
        marks = [pytest.mark.spark] + ([] if is_smoke_test else [pytest.mark.exhaustive])
        metafunc.parametrize("engine_name", ["driver", pytest.param("spark", marks=marks)])


@pytest.fixture
def create_batches(engine_name, request, tmp_path, monkeypatch):
    """Return a function from a pandas frame, a dict or an Arrow table to `Batches` in several partitions."""

    def create(table):
        if not isinstance(table, pa.Table):
            columns = list(pd.DataFrame(table).items())
            arrays = [pa.array(values, from_pandas=True) for _, values in columns]
            table = pa.table(arrays, [name for name, _ in columns])
        size = max(1, -(-len(table) // PARTITION_COUNT))
        if engine_name == "driver":
            monkeypatch.setattr(batches, "_BATCH_ROWS", size)
            return batches.ArrowBatches(table)
        from hcf_spark.spark.batches import SparkBatches

        workspace = request.getfixturevalue("workspace")
        numbered = table.rename_columns([f"c{index}" for index in range(table.num_columns)])
        (directory := tmp_path / uuid4().hex).mkdir()
        for start in range(0, max(len(table), 1), size):
            pq.write_table(
                numbered.slice(start, size), directory / f"{start}.parquet", coerce_timestamps="us"
            )
        frame = workspace.spark.read.parquet(f"file:{directory}").repartition(PARTITION_COUNT)
        return SparkBatches(frame.toDF(*table.column_names), workspace)

    return create


@pytest.fixture
def prepare(create_batches):
    def prepare_tables(ratings, items=None, reference=None, **settings):
        tables = [None if table is None else create_batches(table) for table in (ratings, items, reference)]
        return prepare_ratings(*tables, Settings.parse(settings))

    return prepare_tables
