"""Parquet, Delta and in-memory frames."""

from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from readers.samples import run_on_engines

from hcf_spark.errors import InputError

pytestmark = run_on_engines("spark")

# Written by delta-spark: evaluators 0 to 5, partitioned by year. Version 1 deletes evaluator 2 by a deletion
# vector, and version 2 renames `who` to `evaluator` by column mapping.
EDITED_DELTA = Path(__file__).with_name("edited_delta")
FRAME = pd.DataFrame({"evaluator": ["a", "b", "c"], "rating": [1.0, 2.0, 3.0]})


def test_delta_applies_deletion_vectors_column_mapping_and_partitions(read_rows, read_arrow):
    rows = read_rows(EDITED_DELTA, "evaluator", "rating", "year")
    assert rows == [(i, 10 * i, 2020 + i % 2) for i in (0, 1, 3, 4, 5)]
    _, source = read_arrow(EDITED_DELTA)
    assert (source.format, source.version) == ("delta", 2)
    assert read_rows(f"{EDITED_DELTA}@v0", "who") == [(i,) for i in range(6)]


def test_removed_delta_files_are_never_read(read_rows, tmp_path):
    path = tmp_path / "my ratings"
    write_deltalake(path, FRAME)
    DeltaTable(path).delete("evaluator = 'b'")
    assert read_rows(path) == [("a", 1), ("c", 3)]
    with pytest.raises(InputError, match="files of a Delta table"):
        read_rows(f"{path}/*.parquet")
    with pytest.raises(InputError, match="version 9"):
        read_rows(f"{path}@v9")


def test_the_fingerprint_changes_with_the_files(read_arrow, tmp_path):
    path = tmp_path / "ratings [1]"
    FRAME.to_parquet(path)
    table, source = read_arrow(path)
    assert (len(table), source.format) == (3, "parquet")
    assert read_arrow(path)[1] == source
    FRAME.head(2).to_parquet(path)
    assert read_arrow(path)[1] != source
    with pytest.raises(InputError, match="not a Delta table"):
        read_arrow(f"{path}@v1")


def test_partitioned_parquet_may_have_nanosecond_times(read_rows, tmp_path):
    time = pd.Timestamp("2024-01-01")
    FRAME.assign(at=time).astype({"at": "datetime64[ns]"}).to_parquet(tmp_path, partition_cols=["evaluator"])
    assert read_rows(tmp_path, "evaluator", "rating", "at") == [
        ("a", 1, time),
        ("b", 2, time),
        ("c", 3, time),
    ]


def test_parquet_parts_may_differ_in_type(read_rows, tmp_path):
    for year, row in enumerate([{"evaluator": 7, "rating": 4}, {"rating": 3.5, "evaluator": "a"}]):
        (tmp_path / f"year={year}").mkdir()
        pd.DataFrame([row]).to_parquet(tmp_path / f"year={year}" / "part.parquet")
    assert read_rows(tmp_path, "evaluator", "rating", "year") == [("7", 4, 0), ("a", 3.5, 1)]


@pytest.mark.parametrize("name", ["no_such_table", "no_such.csv", "/no/such/directory", "file:/no/such@v1"])
def test_a_missing_source_is_named(read_rows, name):
    with pytest.raises(InputError, match=r"there is no file.*such"):
        read_rows(name)


def test_pandas_columns_of_any_dtype_are_read(read_rows):
    frame = pd.DataFrame(
        {
            "mixed": [7, "007", np.nan],
            "category": pd.Categorical(["x", None, "y"]),
            "nullable": pd.array([2**53 + 1, None, 1], dtype="Int64"),
            "unsigned": np.array([2**64 - 1, 0, 1], dtype="uint64"),
            "uuid": [UUID(int=1), None, None],
            "list": [[1], [], None],
            "object": [object(), {}, 1j],
            "span": pd.to_timedelta([1, 2, 3], unit="D"),
            "bin": pd.cut([1, 2, 3], 2),
            "nothing": None,
            5: np.float16(1),
        },
        index=pd.Index(["a", "b", "c"], name="who"),
    )
    assert [row[:7] for row in read_rows(frame)] == [
        ("a", "7", "x", 2**53 + 1, 2**64 - 1, str(UUID(int=1)), [1]),
        ("b", "007", None, None, 0, None, []),
        ("c", None, "y", 1, 1, None, None),
    ]


def test_ids_that_differ_by_a_nanosecond_stay_distinct(read_rows):
    times = pd.to_datetime(["2026-01-01 00:00:10"] * 2) + pd.to_timedelta([0, 1], "ns")
    assert read_rows(pd.DataFrame({"item": times})) == [
        ("2026-01-01 00:00:10",),
        ("2026-01-01 00:00:10.000000001",),
    ]


def test_polars_categories_are_strings(read_arrow):
    table, source = read_arrow(pl.DataFrame({"kind": ["x", None]}, {"kind": pl.Categorical}))
    assert (table["kind"].type, table["kind"].to_pylist(), source.format) == (
        pa.string(),
        ["x", None],
        "polars",
    )


def test_a_lazy_frame_is_rejected(read_arrow):
    with pytest.raises(InputError, match="Collect a lazy frame"):
        read_arrow(pl.LazyFrame({"item": [1]}))


@pytest.fixture(params=["pandas", "polars", "arrow", "parquet", "delta"])
def create_source(request, tmp_path):
    def create(table):
        if request.param == "parquet":
            table.to_pandas().to_parquet(tmp_path / "part")
        elif request.param == "delta":
            write_deltalake(tmp_path, table)
        return {"pandas": table.to_pandas(), "polars": pl.from_arrow(table), "arrow": table}.get(
            request.param, tmp_path
        )

    return create


def test_arrays_and_structs_are_kept(read_rows, create_source):
    source = create_source(pa.table({"User": [{"id": "a"}, None], "tags": [["x", "y"], []]}))
    assert read_rows(source, "user.id", "tags") == [("a", ["x", "y"]), (None, [])]
    assert read_rows(source, "User") == [(None,), ({"id": "a"},)]


def test_a_source_without_rows_keeps_its_columns(read_arrow, create_source):
    table, _ = read_arrow(create_source(pa.table({"item": [1]}).slice(0, 0)))
    assert (table.schema.names, len(table)) == (["item"], 0)


def test_unneeded_columns_are_listed_but_not_read(read_arrow, create_source, engine):
    source = create_source(pa.table({"Final Score": [1], 'a "review"': ["text"]}))
    table, _ = read_arrow(source, ["final_score"])
    assert (table.schema.names, table[0].to_pylist()) == (["Final Score", 'a "review"'], [1])
    assert engine == "spark" or table[1].type == pa.null()  # Spark prunes its own scans later
    assert len(read_arrow(source, ["absent"])[0]) == 1
    assert read_arrow(source, ["final_score"], wide=True)[0][1].to_pylist() == ["text"]
    assert read_arrow(source, ["evaluator"], "reference")[0][1].to_pylist() == ["text"]


def test_a_glob_keeps_the_partition_columns_that_it_matches(read_rows, tmp_path):
    FRAME.to_parquet(tmp_path, partition_cols=["evaluator"])
    assert read_rows(f"{tmp_path}/evaluator=[ab]/*", "evaluator", "rating") == [("a", 1), ("b", 2)]
