import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from storage.samples import (
    IDS,
    WITH_NEW_COLUMN,
    Killed,
    expect_thetas,
    make_check,
    make_run,
    make_table,
    query_delta,
    raise_killed,
    read_thetas,
    write_run,
    write_until_killed,
)

from hcf_spark.audit import open_store
from hcf_spark.errors import OutputError
from hcf_spark.schema import EFFECTS, FORMAT_VERSION, IMPACT
from hcf_spark.storage import records
from hcf_spark.storage.store import TABLES, VERSION_PROPERTY


@pytest.fixture
def out(tmp_path):
    return tmp_path / "audits {2026} é%20"


@pytest.fixture
def store(session, out):
    return open_store(out, session)


def vacuum_table(table):
    DeltaTable(table).vacuum(0, dry_run=False, enforce_retention_duration=False)


def test_runs_round_trip(session, store, out):
    later = write_run(session, store, "007", theta=2, groups=True)
    earlier = write_run(session, store, "7", theta=1)
    assert store.list_runs() == open_store(out).list_runs() == [earlier, later]
    assert read_thetas(store) == expect_thetas("007", 2, groups=True)
    (effects,) = store.read("7")[1].values()
    expected = make_table(session, earlier).with_constant("run_id", "7")
    assert effects.select(order_by=["evaluator"]) == expected.select(order_by=["evaluator"])
    assert query_delta(out / "runs", "run_id, rows_used, tested, flagged") == [
        ("007", 100, 4, 4),
        ("7", 100, 4, 4),
    ]
    assert DeltaTable(out / "effects").metadata().partition_columns == ["run_id"]
    with pytest.raises(OutputError, match="no complete run 'other': its latest are 7, 007"):
        store.read("other")


def test_a_killed_first_attempt_is_invisible_and_its_retry_leaves_one_copy(session, store, out):
    write_until_killed(session, store, "runs", "a", theta=1, groups=True)
    assert store.list_runs() == []
    with pytest.raises(OutputError, match="no complete run"):
        store.read()
    store.check_writable()
    write_run(session, store, "a", theta=2)
    assert read_thetas(store) == expect_thetas("a", 2)
    assert query_delta(out / "effects") == [("a", 2)] * len(IDS)
    assert query_delta(out / "group_effects") == []


def test_a_complete_run_outlives_killed_attempts_to_replace_it_and_vacuum(session, store, out):
    write_run(session, store, "a", theta=1, groups=True)
    for table, groups in [("group_effects", True), ("runs", False)]:
        write_until_killed(session, store, table, "a", theta=2, groups=groups)
        vacuum_table(out / "effects")
        assert read_thetas(store) == expect_thetas("a", 1, groups=True)
        assert store.read_effects([make_run("a")])[0].select(["theta"])[0].to_pylist() == [1] * len(IDS)
    write_run(session, store, "a", theta=3, groups=True)
    assert read_thetas(store) == expect_thetas("a", 3, groups=True)
    assert query_delta(out / "effects") == [("a", 3)] * len(IDS)
    assert query_delta(out / "runs", "run_id") == [("a",)]


def test_a_replacement_killed_while_it_removes_the_old_rows_is_whole(session, store, monkeypatch):
    write_run(session, store, "a", theta=1, groups=True)
    monkeypatch.setattr(store, "_delete_rows", raise_killed)
    with pytest.raises(Killed):
        write_run(session, store, "a", theta=2)
    assert read_thetas(store) == expect_thetas("a", 2)


def test_a_run_whose_rows_a_concurrent_attempt_replaced_is_read_from_its_version(session, store, out):
    run = write_run(session, store, "a", theta=1)
    concurrent = (
        make_table(session, make_run("a", 2))
        .with_constant("write_id", "concurrent")
        .with_constant("run_id", "a")
    )
    store._tables.write("effects", concurrent, run.run_id, replace=True)
    assert read_thetas(store) == expect_thetas("a", 1)
    assert sum(part.count("theta = 1") for part in store.read_effects([run])) == len(IDS)
    vacuum_table(out / "effects")
    with pytest.raises(OutputError):
        store.read()


def test_rows_and_tables_deleted_on_purpose_stay_deleted(session, tmp_path):
    store = open_store(tmp_path, session)
    write_run(session, store, "a", groups=True)
    DeltaTable(tmp_path / "effects").delete("evaluator = '007'")
    assert sorted(store.read()[1]["effects"].select(["evaluator"])[0].to_pylist()) == sorted(IDS[1:])
    DeltaTable(tmp_path / "effects").delete("run_id = 'a'")
    shutil.rmtree(tmp_path / "group_effects")
    assert read_thetas(store) == ["a", 1, [], None]


@pytest.mark.parametrize("table", ["runs", "effects"])
def test_damage_to_one_run_leaves_the_others_and_a_retry_repairs_it(session, store, out, table):
    write_run(session, store, "a", theta=1)
    write_run(session, store, "b", theta=2)
    for file in (out / table / "run_id=b").rglob("*.parquet"):
        file.write_bytes(b"garbage")
    assert read_thetas(store, "a") == expect_thetas("a", 1)
    assert store.list_runs()[0].run_id == "a"
    for run_id in ("b", None):
        with pytest.raises(OutputError, match=r"run b in `runs` .* is damaged|run_id=b"):
            store.read(run_id)
    write_run(session, store, "b", theta=3)
    assert read_thetas(store) == expect_thetas("b", 3)


def test_both_engines_write_on_several_partitions_and_read_the_same_rows(spark, out):
    """The output's name has characters that globs and URIs treat specially."""
    local_store, spark_store, run = open_store(out), open_store(out, spark), make_run("a", 2)
    write_run(None, local_store, "a")
    spark_store.write(run, {"effects": make_table(spark, run, WITH_NEW_COLUMN)})
    expected = make_table(None, run, WITH_NEW_COLUMN).with_constant("run_id", "a")
    for store, is_distributed in [(local_store, False), (spark_store, True)]:
        effects = store.read()[1]["effects"]
        assert effects.is_distributed == is_distributed
        assert (
            effects.select(order_by=["evaluator"]).to_pylist()
            == expected.select(order_by=["evaluator"]).to_pylist()
        )
        assert effects.filter("evaluator", IDS[-1:]).select(["evaluator"])[0].to_pylist() == IDS[-1:]
    assert len(DeltaTable(out / "effects").file_uris()) == 2
    assert [DeltaTable(out / name).count() for name in ("effects", "runs")] == [len(IDS), 1]


def test_a_stored_table_is_filtered_before_it_is_loaded(out):
    write_run(None, open_store(out), "a")
    effects = open_store(out).read()[1]["effects"]
    assert effects.filter("evaluator", ["7"]).to_arrow()["evaluator"].to_pylist() == ["7"]
    assert effects.filter("evaluator", ["7"]).count() == 1
    assert effects.filter("evaluator", ["8"]).is_empty()
    assert effects.fill_null("trait", "treated").count("theta = 1") == len(IDS)
    assert "rows" not in vars(effects)


def test_on_databricks_an_output_without_a_scheme_is_refused(spark, override_platform, tmp_path):
    override_platform(is_databricks=True, has_delta=True)
    store = open_store(tmp_path / "out", spark)
    for attempt in (
        store.check_writable,
        lambda: write_run(None, store, "a"),
        lambda: store.write_check(make_check(1)),
    ):
        with pytest.raises(OutputError, match="DBFS root, which every user can read"):
            attempt()
    assert list(tmp_path.iterdir()) == []


def test_a_users_table_stops_only_a_run_that_needs_its_name(session, store, out):
    write_run(session, store, "a")
    write_deltalake(out / "impact", pa.table({"run_id": ["b"], "theta": [7]}))
    store.check_writable(unused=["impact"])
    store.write_check(make_check(1))
    run = write_run(session, store, "b", theta=2)
    for attempt in (
        store.check_writable,
        lambda: store.write(run, {"impact": make_table(session, run, IMPACT)}),
    ):
        with pytest.raises(OutputError, match="`impact` that hcf-spark did not write: rename it"):
            attempt()
    assert (read_thetas(store, "a"), read_thetas(store)) == (expect_thetas("a", 1), expect_thetas("b", 2))
    assert query_delta(out / "impact") == [("b", 7)]


def test_runs_that_write_at_once_both_complete(session, out):
    attempts = [("a", 1), ("b", 2), ("c", 3), ("c", 3)]
    with ThreadPoolExecutor(len(attempts)) as pool:
        list(pool.map(lambda attempt: write_run(session, open_store(out, session), *attempt), attempts))
    assert query_delta(out / "effects") == sorted(attempts[:3] * len(IDS))
    assert query_delta(out / "runs", "run_id") == [("a",), ("b",), ("c",)]
    assert read_thetas(open_store(out, session), "b") == expect_thetas("b", 2)


def test_runs_read_whole_after_a_new_column_and_after_compaction(session, store, out):
    write_run(session, store, "old")
    run = make_run("new", 2)
    store.write(run, {"effects": make_table(session, run, WITH_NEW_COLUMN)})
    DeltaTable(out / "effects").optimize.compact()
    vacuum_table(out / "effects")
    for run_id, expected in [("old", {"theta": 1, "added": None}), ("new", {"theta": 2, "added": 2})]:
        assert store.read(run_id)[1]["effects"].select(["theta", "added"]).to_pylist() == [expected] * len(
            IDS
        )


def test_a_column_that_an_older_version_lacked_reads_as_null(session, store, monkeypatch):
    with monkeypatch.context() as older:
        older.setitem(TABLES, "effects", tuple(f for f in TABLES["effects"] if f.name != "overlap"))
        run = make_run("old")
        store.write(run, {"effects": make_table(session, run, [f for f in EFFECTS if f.name != "overlap"])})
    effects = store.read()[1]["effects"]
    assert effects.select().column_names == ["run_id", *(field.name for field in EFFECTS)]
    assert effects.filter("evaluator", ["007"]).select(["theta", "overlap"]).to_pylist() == [
        {"theta": 1, "overlap": None}
    ]
    assert effects.filter("overlap", [1.0]).is_empty()


def test_the_latest_check_is_kept_and_a_newer_format_refused(store, out):
    assert store.read_latest_check() is None
    store.write_check(make_check(2))
    store.write_check(make_check(1))
    assert store.read_latest_check() == make_check(2)
    newer = {VERSION_PROPERTY: str(FORMAT_VERSION + 1)}
    DeltaTable(out / "checks").alter.set_table_properties(newer, raise_if_not_exists=False)
    for attempt in (store.read_latest_check, store.check_writable):
        with pytest.raises(OutputError, match="upgrade hcf-spark"):
            attempt()


def test_records_take_numpy_numbers_nan_and_fields_of_later_versions():
    run = make_run("a")
    run = replace(run, summary=replace(run.summary, rows_used=np.int64(100), penalty=np.float64("nan")))
    row = records.serialize_run(records.StoredRun(run, "w", {"effects": 1}, run.finished_at))
    summary = json.loads(row["summary"], parse_constant=pytest.fail)
    back = records.parse_run({**row, "added": 1, "summary": json.dumps({**summary, "added": 1})}).run
    assert back.summary.rows_used == 100
    assert np.isnan(back.summary.penalty)


def test_checking_and_listing_create_no_files(store, tmp_path):
    store.check_writable()
    assert store.list_runs() == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("kind", ["delta", "directory", "file"])
def test_something_else_under_our_name_is_refused_and_left_alone(session, store, out, kind):
    out.mkdir()
    if kind == "delta":
        write_deltalake(out / "runs", pa.table({"run_id": ["marathon"]}))
    elif kind == "directory":
        (out / "runs").mkdir()
        (out / "runs" / "notes.txt").write_text("mine")
    else:
        (out / "runs").write_text("mine")
    before = sorted(out.rglob("*"))
    for attempt in (store.check_writable, lambda: write_run(session, store, "a")):
        with pytest.raises(OutputError, match="`runs` that hcf-spark did not write"):
            attempt()
    assert sorted(out.rglob("*")) == before


def test_a_table_whose_creation_was_killed_does_not_block_the_retry(store, out):
    (out / "checks" / "_delta_log").mkdir(parents=True)
    (out / "checks" / "_delta_log" / "00000000000000000000.json#1").write_text("{")
    store.check_writable()
    store.write_check(make_check(1))
    assert store.read_latest_check() == make_check(1)


def test_an_output_inside_a_file_is_refused(session, tmp_path):
    (tmp_path / "ratings.csv").touch()
    for out in (tmp_path / "ratings.csv", tmp_path / "ratings.csv" / "out"):
        with pytest.raises(OutputError, match=r"cannot write to .*not a directory"):
            open_store(out, session).check_writable()


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_output_is_refused(store, out):
    out.mkdir(mode=0o500)
    with pytest.raises(OutputError, match="permission denied"):
        store.check_writable()


def test_a_run_id_cannot_leave_its_partition(session, store):
    with pytest.raises(OutputError, match="letters, digits"):
        write_run(session, store, "a' OR '1'='1")


def test_an_output_can_be_moved(session, store, out, tmp_path):
    write_run(session, store, "a")
    moved = shutil.move(out, tmp_path / "moved [1]")
    store = open_store(f"file://{moved}", session)
    write_run(session, store, "b", theta=2)
    write_run(session, store, "b", theta=3)
    assert (read_thetas(store, "a"), read_thetas(store)) == (expect_thetas("a", 1), expect_thetas("b", 3))


def test_a_schema_needs_delta_spark(spark):
    with pytest.raises(OutputError, match="need delta-spark"):
        open_store("default", spark)
