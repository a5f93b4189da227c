"""The location and permissions of temporary data, and the errors for a full disk."""

import os
import stat
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
from deploy.outcomes import list_temporary_files
from deploy.servers import ROOT, read_log_tail, run_process

from hcf_spark import EvaluatorBias, read_audit
from hcf_spark.errors import OutputError
from hcf_spark.spark.scratch import find_private_scratch, find_schema
from hcf_spark.spark.workspace import Workspace
from hcf_spark.storage.export import replace_atomically

TWO_AUDITS_AND_AN_EXPORT = """
import os, sys, time
from concurrent.futures import ThreadPoolExecutor
from hcf_spark import EvaluatorBias, read_audit

ratings, output = sys.argv[1:]
def run_audit(engine):
    with EvaluatorBias(engine=engine, rank=2, iterations=1, item_factors="project").fit(ratings) as result:
        result.write(output, engine)
        return result.summary.tested

with ThreadPoolExecutor() as pool:
    audits = [pool.submit(run_audit, engine) for engine in ("spark", "driver")]
    streams = set()
    while not all(future.done() for future in audits):
        streams.add((os.fstat(1).st_ino, os.fstat(2).st_ino, sys.stdout, sys.stderr))
        time.sleep(0.01)
assert audits[0].result() == audits[1].result() > 100
read_audit(output).to_csv(f"{output}/effects.csv")
cached = read_audit(output).effects.sparkSession.sparkContext._jsc.getPersistentRDDs()
print(f"streams: {len(streams)}, cached: {len(cached)}", file=sys.stderr)
"""


def iter_files(directory, is_traversable=True):
    """Yield each non-empty file, and whether a user other than its owner can read it."""
    with suppress(FileNotFoundError):
        for path in directory.iterdir():
            with suppress(FileNotFoundError):
                status = path.lstat()
                if stat.S_ISDIR(status.st_mode):
                    yield from iter_files(path, is_traversable and bool(status.st_mode & 0o011))
                elif status.st_size:
                    yield path, is_traversable and bool(status.st_mode & 0o044)


@pytest.fixture(scope="module")
def observations(job, tmp_path_factory):
    """A process's output, and the files seen in its temporary, local and working directories while it ran."""
    directory, output_directory = tmp_path_factory.mktemp("watched"), tmp_path_factory.mktemp("own")
    job.table.to_csv(output_directory / "ratings.csv", index=False)
    command = [
        sys.executable,
        "-c",
        TWO_AUDITS_AND_AN_EXPORT,
        output_directory / "ratings.csv",
        output_directory,
    ]
    files = set()
    with run_process(
        command, directory / "log", TMPDIR=directory, SPARK_LOCAL_DIRS=directory, PYTHONPATH=ROOT
    ) as process:
        while process.poll() is None:
            files.update(iter_files(directory))
            time.sleep(0.02)
    assert process.returncode == 0, read_log_tail(process.log)
    assert list_temporary_files(directory) == []
    return process.log.read_text(), {(path, readable) for path, readable in files if path != process.log}


@pytest.mark.spark
@pytest.mark.exhaustive
def test_no_file_of_a_run_or_an_export_can_be_read_by_another_user(observations):
    _, files = observations
    assert {".parquet", ".data"} <= {path.suffix for path, _ in files}  # scratch and shuffles were seen
    assert [path for path, readable in files if readable] == []


@pytest.mark.spark
@pytest.mark.exhaustive
def test_two_audits_in_two_threads_leave_the_streams_alone(observations):
    output, _ = observations
    assert "streams: 1" in output


@pytest.mark.spark
@pytest.mark.exhaustive
def test_finished_audits_leave_nothing_cached(observations):
    output, _ = observations
    assert "cached: 0" in output


def test_an_export_keeps_the_permissions_of_the_file_that_it_replaces(tmp_path):
    (tmp_path / "effects.csv").touch(0o600)
    with replace_atomically(tmp_path / "effects.csv") as file:
        print("id", file=file, flush=True)
        assert [readable for _, readable in iter_files(tmp_path)] == [False]
    assert [readable for _, readable in iter_files(tmp_path)] == [False]


def test_a_cluster_takes_a_mounted_output_and_asks_where_permissions_do_not_hold(
    spark, override_platform, tmp_path
):
    override_platform(has_shared_disk=False)
    assert find_private_scratch(spark, str(tmp_path / "out")) == str(tmp_path / "out")
    with pytest.raises(OutputError, match=r"no private location .* \(--scratch\)"):
        find_private_scratch(spark, "objects://bucket/out")


@pytest.mark.parametrize(("scratch", "problem"), [(None, "no private location"), ("/tmp/mine", "in DBFS")])
def test_a_databricks_cluster_keeps_nothing_in_dbfs_or_the_current_schema(
    override_platform, job, scratch, problem
):
    override_platform(has_shared_disk=False, is_databricks=True)
    with pytest.raises(OutputError, match=f"{problem}.*--scratch"):
        EvaluatorBias(engine="spark", scratch=scratch).fit(job.ratings)


def test_a_single_databricks_node_names_its_own_disk_to_spark(spark, override_platform):
    override_platform(is_databricks=True)
    with Workspace(spark) as workspace:
        assert workspace.to_uri(workspace.create_path()).startswith(
            f"file:{Path(tempfile.gettempdir()).resolve()}/"
        )
        assert workspace.to_uri("/Volumes/main/shop/files") == "/Volumes/main/shop/files"


def test_a_catalogs_name_may_hold_a_hyphen(spark, monkeypatch):
    monkeypatch.setattr(type(spark.catalog), "databaseExists", lambda _, name: name == "`my-catalog`.audits")
    assert find_schema(spark, "my-catalog.audits") == "`my-catalog`.audits"
    assert find_schema(spark, "my-directory") is None


def test_a_schema_loses_the_tables_of_a_dead_process_and_keeps_a_live_ones(spark, override_platform):
    program = "from hcf_spark.system.temporary import create_temporary_name; print(create_temporary_name())"
    stale_name = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).strip()
    override_platform(is_databricks=True)
    spark.sql(f"CREATE TABLE {stale_name}_0 (id int) USING parquet")
    with Workspace(spark, "default") as live, Workspace(spark, "default") as later:
        materialized = live.materialize(spark.range(3))
        later.materialize(spark.range(1))
        assert not spark.catalog.tableExists(f"{stale_name}_0")
        assert materialized.count() == 3
    assert spark.sql("SHOW TABLES LIKE 'hcf_tmp_*'").isEmpty()


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")

    def fill(free_bytes):
        (tmp_path / "filler").write_bytes(bytes(os.statvfs(tmp_path).f_bavail * 4096 - free_bytes))

    yield tmp_path, fill
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.parametrize(
    "kind", ["pandas", *(pytest.param(kind, marks=pytest.mark.exhaustive) for kind in ("csv", "spark"))]
)
def test_a_full_scratch_is_named_and_emptied(spark, job, small_disk, kind):
    disk, fill = small_disk
    fill(free_bytes=8192)
    job.table.to_csv(csv := job.ratings.with_suffix(".csv"), index=False)
    ratings = {"pandas": job.table, "csv": csv, "spark": spark.read.parquet(str(job.ratings))}[kind]
    with pytest.raises(OutputError, match=f"the disk is full in the scratch space {disk}"):
        EvaluatorBias(engine="spark", scratch=disk).fit(ratings)
    assert [path.name for path in disk.iterdir()] == ["filler"]


@pytest.mark.parametrize("free_bytes", [0, 32768])
def test_a_full_output_is_named_and_keeps_its_runs(job, small_disk, free_bytes):
    disk, fill = small_disk
    first, second = (
        EvaluatorBias(engine="driver", rank=rank, evidence="none").fit(job.table) for rank in (2, 3)
    )
    first.write(disk, "a")
    expected = read_audit(disk).to_pandas()
    fill(free_bytes)
    with pytest.raises(OutputError, match=f"cannot write to {disk}: the disk is full"):
        second.write(disk, "a")
    assert read_audit(disk).to_pandas().equals(expected)
