"""Outputs that earlier releases wrote. Never regenerate one: add a directory for a new release.

The first release wrote format_1/ and first_release/, and commit 09e745e wrote second_release/.
"""

import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable
from storage.samples import IDS, expect_thetas, read_thetas, write_run

from hcf_spark.audit import open_store, read_audit
from hcf_spark.schema import RESULTS

# Each child reads a run and then exits as a command does. Forking spares it the imports.
READ_REPEATEDLY = """
import os, sys
import duckdb, pandas, pyarrow.dataset, hcf_spark.storage.store
from hcf_spark.audit import read_audit
for _ in range(40):
    if os.fork() == 0:
        sys.exit(len(read_audit(sys.argv[1]).tables["effects"].select(limit=1)) != 1)
    print(os.wait()[1], flush=True)
"""


def test_a_process_that_reads_a_run_never_aborts_at_exit():
    command = [sys.executable, "-c", READ_REPEATEDLY, Path(__file__).with_name("format_1")]
    assert set(subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True).split()) == {"0"}


def copy_fixture(name, tmp_path):
    return shutil.copytree(Path(__file__).with_name(name), tmp_path / "out")


def test_version_1_opens_and_takes_a_new_run(session, tmp_path):
    store = open_store(copy_fixture("format_1", tmp_path), session)
    write_run(session, store, "today", theta=2, groups=True)
    run, tables = store.read("stored")
    assert (run.summary.tested, run.summary.set_aside) == (4, {"missing_rating": 5})
    assert run.inputs["ratings"].version == 12
    assert sorted(tables["effects"].select(["evaluator"])[0].to_pylist()) == sorted(IDS)
    assert read_thetas(store, "stored") == expect_thetas("stored", 1, groups=True)
    assert read_thetas(store) == expect_thetas("today", 2, groups=True)
    assert store.read_latest_check().power_table[0].flagged == 7


@pytest.mark.parametrize(
    ("fixture", "table_names"),
    [("first_release", {"effects", "group_effects"}), ("second_release", set(RESULTS))],
)
def test_every_value_of_a_release_is_read_before_and_after_an_append(session, tmp_path, fixture, table_names):
    out = copy_fixture(fixture, tmp_path)
    expected = {
        name: pa.table(DeltaTable(out / name).scan()).drop_columns(["run_id", "write_id"])
        for name in table_names
    }
    audit = read_audit(out, spark=session)
    audit.write(out, "copy")
    for run_id in (audit.run_id, "copy"):
        stored = read_audit(out, run_id, session)
        assert (set(stored.tables), stored.summary) == (table_names, audit.summary)
        for name, rows in expected.items():
            actual = stored.to_arrow(name)
            assert actual.column_names == ["run_id", *(field.name for field in RESULTS[name])]
            assert len(rows) > 0
            assert count_rows(actual.select(rows.column_names)) == count_rows(rows)


def count_rows(table):
    return Counter(tuple(row.values()) for row in table.to_pylist())
