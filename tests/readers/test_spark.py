"""The routes that only Spark has: DataFrames, catalog tables, URIs and parsing on executors."""

import gzip
import json
import tempfile
from contextlib import contextmanager

import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake
from readers.samples import CSV, CSV_FORMS, JSON_LINES, LONE_QUOTES, NAMES, RECORDS, ROWS

from hcf_spark.errors import InputError
from hcf_spark.readers.read import requires_spark

pytestmark = pytest.mark.spark
exhaustive = pytest.mark.exhaustive
by_uri = pytest.mark.parametrize("engine", ["uri"])
on_executors = pytest.mark.parametrize("engine", ["executors"])

FRAME = pd.DataFrame({"evaluator": ["a", "b", "c"], "rating": [1.0, 2.0, 3.0]})
FRAME_ROWS = [("a", 1), ("b", 2), ("c", 3)]


@pytest.fixture
def engine():
    return "spark"


@contextmanager
def limit_split_size(spark, byte_count):
    spark.conf.set("spark.sql.files.maxPartitionBytes", byte_count)
    try:
        yield
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")


def test_a_catalog_name_may_contain_a_hyphen(spark, read_arrow):
    spark.range(4, numPartitions=2).createOrReplaceTempView("`four-rows`")
    table, source = read_arrow("four-rows")
    assert (table["id"].to_pylist(), source.format) == ([0, 1, 2, 3], "table")


def test_a_field_of_a_spark_struct_is_a_column(spark, read_rows):
    frame = spark.range(2, numPartitions=2).selectExpr("named_struct('Id', id) AS user")
    assert requires_spark(frame)
    assert read_rows(frame, "user.id") == [(0,), (1,)]


def test_local_json_parts_are_uploaded_with_one_schema(read_content):
    parts = {"a.json": '{"item": 1, "other": 2}\n', "b.json": '{"treated": 1, "item": 3}\n'}
    assert read_content(parts) == (["item", "other", "treated"], [("1", None, None), ("3", None, "1")])


def test_local_parquet_and_delta_are_scanned_with_their_nested_types(read_rows, tmp_path):
    frame = pd.DataFrame({"user": [{"id": "a"}], "tags": [["x"]]})
    (tmp_path / "parquet").mkdir()
    for index in range(2):
        frame.to_parquet(tmp_path / "parquet" / f"part-{index}")
        write_deltalake(tmp_path / "delta", frame, mode="append")
    for source in (tmp_path / "parquet", tmp_path / "delta", pd.concat([frame, frame])):
        assert read_rows(source, "user.id", "tags") == [("a", ["x"])] * 2


@exhaustive
def test_rows_are_uploaded_without_a_shared_disk(workspace, read_rows, tmp_path, monkeypatch):
    from hcf_spark.spark import arrow

    monkeypatch.setattr(workspace, "create_shared_directory", lambda: None)
    monkeypatch.setattr(arrow, "MAX_CHUNK_BYTES", 1)
    FRAME[:2].to_csv(tmp_path / "a.csv", index=False)
    FRAME[2:].to_csv(tmp_path / "b.csv", index=False)
    assert read_rows(tmp_path) == [("a", "1.0"), ("b", "2.0"), ("c", "3.0")]
    assert read_rows(FRAME.head(0)) == []


@exhaustive
def test_a_delta_path_may_be_relative_to_the_default_file_system(spark, read_rows, tmp_path):
    write_deltalake(tmp_path / "ratings", FRAME)
    hadoop = spark._jvm.org.apache.hadoop.fs
    file_system = hadoop.FileSystem.get(spark._jsc.hadoopConfiguration())
    working_directory = file_system.getWorkingDirectory()
    file_system.setWorkingDirectory(hadoop.Path(str(tmp_path)))
    try:
        assert requires_spark("./ratings")
        assert read_rows("./ratings") == FRAME_ROWS
    finally:
        file_system.setWorkingDirectory(working_directory)


@by_uri
def test_a_delta_partition_directory_is_rejected(read_rows, tmp_path):
    write_deltalake(tmp_path, FRAME.assign(year=2026), partition_by="year")
    DeltaTable(tmp_path).delete("evaluator = 'b'")
    assert read_rows(tmp_path, "evaluator") == [("a",), ("c",)]
    with pytest.raises(InputError, match=f"files of a Delta table.*read file:{tmp_path} itself"):
        read_rows(tmp_path / "year=2026")


@by_uri
def test_parquet_parts_need_no_extension(read_rows, tmp_path):
    FRAME[:1].to_parquet(tmp_path / "000000_0")
    FRAME[1:].to_parquet(tmp_path / "000001_0")
    assert read_rows(tmp_path) == FRAME_ROWS


@by_uri
def test_parquet_may_have_nanosecond_times(read_rows, tmp_path):
    time = pd.Timestamp("2024-01-01")
    FRAME.assign(at=time).astype({"at": "datetime64[ns]"}).to_parquet(tmp_path, partition_cols=["evaluator"])
    assert read_rows(tmp_path, "evaluator", "rating", "at") == [(*row, time) for row in FRAME_ROWS]


@by_uri
def test_a_small_file_is_fetched_to_the_driver(read_content):
    assert read_content(CSV.encode("utf-16"), encoding="utf-16") == (NAMES, ROWS)


@on_executors
@pytest.mark.parametrize(
    ("header", "template", "note"),
    [
        ("Title\nitem,note\n", "{0},Zoe\u0308\n", "Zoë"),
        ("item,note\n", '{0},"a\nb\nc"\n', "a\nb\nc"),
        ("", '{{"item": {0}, "note": " x"}}\n', "x"),
    ],
    ids=["csv", "multiline csv", "json"],
)
def test_executors_parse_every_split(spark, read_content, header, template, note):
    content = header + "".join(map(template.format, range(300)))
    with limit_split_size(spark, len(content) // 3):
        names, rows = read_content({"year=1/part": content, "year=2/part": header + template.format(0)})
    assert names == ["item", "note", "year"]
    assert rows == sorted([("0", note, 2), *((str(item), note, 1) for item in range(300))], key=str)


@exhaustive
@on_executors
@pytest.mark.parametrize("content", [*CSV_FORMS.values(), JSON_LINES, json.dumps(RECORDS, indent=2)])
def test_executors_give_the_same_rows(read_content, content):
    assert read_content(content) == (NAMES, ROWS)


@exhaustive
@on_executors
def test_executors_apply_the_text_settings(read_content):
    assert read_content('z;"a;""b""\nc";1;0\n', columns=NAMES)[1] == [("z", 'a;"b"\nc', "1", "0")]
    assert len(read_content(LONE_QUOTES, quotes="literal")[1]) == 4
    assert read_content("evaluator item  rating treated\n007 #1 4.5 1\n")[1] == ROWS[:1]
    assert read_content(CSV.encode("cp1252"), encoding="cp1252") == (NAMES, ROWS)


@exhaustive
@on_executors
def test_executors_read_nested_json_fields(read_content):
    names, rows = read_content('{"user": {"id": 7}}\n{"user": {"id": "x"}}\n', expected=["user.id"])
    assert sorted(row[names.index("user.id")] for row in rows) == ["7", "x"]


@on_executors
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "a,b,3,5,1\n", r"^cannot read line 5 .*5 values.*a,b,3,5,1"),
        pytest.param(LONE_QUOTES, "look like rows.*--quotes", marks=exhaustive),
        pytest.param(CSV.encode("cp1252"), "--encoding", marks=exhaustive),
        pytest.param(CSV.encode("utf-16"), "Save it as UTF-8", marks=exhaustive),
        pytest.param({"a": CSV, "b": "item,evaluator\nx,y\n"}, "another header", marks=exhaustive),
    ],
)
def test_executors_reject_a_malformed_file(read_content, content, message):
    with pytest.raises(InputError, match=message):
        read_content(content)


def test_an_interrupted_upload_leaves_no_temporary_directory(workspace, read_content, tmp_path, monkeypatch):
    from hcf_spark.spark.readers import upload

    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))

    def interrupt(*_):
        assert list(temporary.iterdir())
        raise KeyboardInterrupt

    monkeypatch.setattr(upload, "convert_for_transfer", interrupt)
    with pytest.raises(KeyboardInterrupt) as interruption:
        read_content(gzip.compress(JSON_LINES.encode()))
    assert not list(temporary.iterdir()), interruption  # the traceback still references every frame
