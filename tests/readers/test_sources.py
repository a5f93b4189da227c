"""What is known about a source before it is read."""

import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from readers.samples import CSV, NAMES

from hcf_spark.config import Settings
from hcf_spark.errors import InputError
from hcf_spark.names import find_sql_identifiers
from hcf_spark.readers import read
from hcf_spark.readers.request import ReadRequest
from hcf_spark.readers.sources import require_exists

FRAME = pd.DataFrame(np.random.default_rng(0).integers(10**6, size=(40_000, 4)), columns=NAMES)
WRITERS = {
    "csv": lambda path: FRAME.to_csv(path, index=False),
    "gzip": lambda path: path.write_bytes(gzip.compress(FRAME.to_csv(index=False).encode(), 1)),
    "json lines": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "json array": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "parquet": FRAME.to_parquet,
    "delta": lambda path: write_deltalake(path, FRAME),
}


def test_only_a_missing_local_path_is_rejected_before_reading(tmp_path):
    for source in ("main.audit.ratings", "s3://bucket/ratings", f"{tmp_path}@v1", tmp_path, FRAME):
        require_exists(source)
    for source in ("missing.csv", "data/missing", Path("missing")):
        with pytest.raises(InputError, match="missing"):
            require_exists(source)


def test_only_uris_and_catalog_names_require_spark(tmp_path):
    sources = ["main.audit.ratings@v2", "s3://bucket/ratings", tmp_path, f"{tmp_path}@v1", FRAME]
    assert list(map(read.requires_spark, sources)) == [True, True, False, False, False]


def test_frames_are_distinguished_from_names():
    values = [FRAME, pl.DataFrame(), pa.table({}), "items.csv", Path("items")]
    assert list(map(read.is_frame, values)) == [True, True, True, False, False]


def test_reading_a_csv_file_imports_no_other_engine(tmp_path):
    (tmp_path / "ratings.csv").write_text(CSV)
    code = """
import sys
from hcf_spark.config import Settings
from hcf_spark.readers import read, request

assert not read.requires_spark("missing.csv")
read.read_table("ratings.csv", request.ReadRequest(Settings()))
print(*{"pyspark", "duckdb", "deltalake"}.intersection(sys.modules), end="")
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == ""


@pytest.mark.parametrize("name", WRITERS)
def test_the_row_count_is_estimated_from_metadata_or_a_sample(tmp_path, monkeypatch, name):
    monkeypatch.setattr(read, "_SAMPLE_BYTES", 2**20)
    WRITERS[name](path := tmp_path / "ratings")
    assert read.estimate_row_count(path, ReadRequest(Settings())) == pytest.approx(len(FRAME), rel=0.15)
    assert read.estimate_row_count(path, ReadRequest(Settings(wide=True))) == pytest.approx(
        FRAME.size, rel=0.15
    )


def test_estimating_does_not_consume_a_stream():
    request, stream = ReadRequest(Settings()), pa.table(FRAME).to_reader()
    assert [read.estimate_row_count(source, request) for source in (FRAME, stream)] == [len(FRAME), 0]
    assert len(read.read_table(stream, request)[0]) == len(FRAME)


def test_every_column_of_an_expression_is_an_identifier():
    assert find_sql_identifiers("abs(2nd_round) > 50 + `a b` + 'text'") == ["2nd_round", "a b"]
