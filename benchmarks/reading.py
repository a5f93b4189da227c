"""Seconds from a file to validated rows, for the same ratings as Parquet, CSV and JSON lines.

    python benchmarks/reading.py DIRECTORY [--ratings N]

The files are written to DIRECTORY once and kept. A small table of each format is read first, so that imports are
not timed.
"""

import argparse
from itertools import product
from pathlib import Path
from time import perf_counter, process_time

import duckdb

from hcf_spark.config import Settings
from hcf_spark.inputs import Inputs

FORMATS = ("parquet", "csv", "json")
WARM_UP_ROW_COUNT = 20_000
QUERY = """SELECT (hash(i) % 100000)::int AS evaluator, (hash(i, 1) % 20000)::int AS item,
    (1 + hash(i, 2) % 9 / 2)::double AS rating, (item % 3 = 0)::int AS treated FROM range($rows) AS rows(i)"""


def create_file(directory: Path, row_count: int, file_format: str) -> Path:
    path = directory / f"ratings-{row_count}.{file_format}"
    if not path.exists():
        duckdb.execute("SET enable_progress_bar = false")
        duckdb.execute(
            f"COPY ({QUERY}) TO $path (FORMAT {file_format})", {"rows": row_count, "path": str(path)}
        )
    return path


def time_reading(path: Path, row_count: int) -> tuple[float, float]:
    """Return the wall and CPU seconds."""
    start, cpu_start = perf_counter(), process_time()
    with Inputs({"ratings": path}, Settings(engine="driver")).open() as inputs:
        assert inputs.prepared.usable_count == row_count
        return perf_counter() - start, process_time() - cpu_start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--ratings", type=int, default=10_000_000)
    arguments = parser.parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)
    for row_count, file_format in product((WARM_UP_ROW_COUNT, arguments.ratings), FORMATS):
        path = create_file(arguments.directory, row_count, file_format)
        seconds, cpu_seconds = time_reading(path, row_count)
        if row_count == arguments.ratings:
            megabytes = path.stat().st_size / 1e6
            print(
                f"{file_format:8} {megabytes:6.0f} MB {seconds:6.1f} s {cpu_seconds:6.1f} CPU s", flush=True
            )
