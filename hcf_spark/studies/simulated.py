"""Writes a simulated table and its truth in a form that `hcf-spark run` reads."""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from hcf_spark.errors import OutputError
from hcf_spark.simulate.marketplace import Marketplace
from hcf_spark.simulate.world import Simulation, World
from hcf_spark.system.paths import is_uri, to_absolute_path
from hcf_spark.system.spark_status import require_spark

_THREAD_COUNT = min(os.cpu_count() or 1, 8)  # also the number of chunks in memory


def write_simulated(design: Simulation, output: str, file_format: str) -> list[str]:
    """Write `ratings` and `truth` into the directory `output`, and return their paths."""
    if not output.strip():
        raise OutputError("the output is empty text: name a directory")
    directory, suffix = to_absolute_path(output), ".csv" if file_format == "csv" else ""
    paths = {name: f"{directory}/{name}{suffix}" for name in ("ratings", "truth")}
    if is_uri(directory):
        require_spark(f"writing to {directory} needs Spark")
        from hcf_spark.spark.simulation import write_with_spark

        write_with_spark(design, paths, file_format)
        return list(paths.values())
    try:
        if path := next(filter(os.path.lexists, paths.values()), None):
            raise OutputError(
                f"{path} exists, and is never overwritten: remove it or choose another directory"
            )
        Path(directory).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=directory) as staging:  # no partial table is visible
            _write_chunks(design, Path(staging), file_format)
            for name, path in paths.items():
                Path(staging, name).rename(path)
    except OSError as error:
        raise OutputError(f"cannot write to {output}: {error.strerror}. Choose another directory") from None
    return list(paths.values())


def _write_chunks(design: Simulation, directory: Path, file_format: str) -> None:
    writers = {}
    with ExitStack() as stack:
        for chunk in _iter_chunks(design):
            for name in ("ratings", "truth"):
                table = chunk.to_arrow(name)
                if name not in writers:
                    writers[name] = stack.enter_context(
                        _open_writer(directory / name, table.schema, file_format)
                    )
                writers[name].write_table(table)


def _open_writer(path: Path, schema: pa.Schema, file_format: str) -> Any:
    if file_format == "csv":
        return pyarrow.csv.CSVWriter(path, schema)
    path.mkdir()
    return pq.ParquetWriter(path / "part-0.parquet", schema)


def _iter_chunks(design: Simulation) -> Iterator[World]:
    if not isinstance(design, Marketplace):
        yield design.world()
        return
    indices = range(design.chunk_count)
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        for start in indices[::_THREAD_COUNT]:
            yield from pool.map(design.generate_chunk, indices[start : start + _THREAD_COUNT])
