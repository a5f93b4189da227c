"""Small runs to write. Every number in a run's tables is its `theta`, so a mixture of two runs shows."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from hcf_spark.engine.table import ArrowTable
from hcf_spark.schema import EFFECTS, GROUP_EFFECTS, Field, build_arrow_schema
from hcf_spark.summary import Check, Diagnostics, Estimates, Interval, Power, Run, Source, Spread, Summary

START = datetime(2026, 3, 1, 12, 0, 0, 123456, tzinfo=UTC)
WITH_NEW_COLUMN = (*EFFECTS, Field("added", "double", "A column of a later release."))
IDS = ["007", "7", "9007199254740993", "<script>'`=1+1"]


def make_run(run_id, theta=1):
    estimates = Estimates(4, theta, 0.0, theta, theta, theta, flagged_positive=3, flagged_negative=1)
    summary = Summary(
        method="calibrated", item_factors="als", rank=4, penalty=0.1, fdr=0.1, min_effect=0.0,
        trait_level="item", zero="majority", rows_read=105, rows_used=100, set_aside={"missing_rating": 5},
        evaluators=4, statuses={"tested": 4}, ratings_tested=100,
        variables={"rating": Spread(100, 3.0, 1.0, 1.0, 3.0, 5.0)},
        theta=estimates, naive=estimates, diagnostics=Diagnostics(1, 1.0, 0.0),
        shared_gap=Interval(0.1, 0.0, 0.2),
    )  # fmt: skip
    return Run(
        run_id,
        START + timedelta(days=theta),
        {"where": "city = 'Zürich'", "controls": ["price"]},
        {"hcf-spark": "0.1.0"},
        {"ratings": Source("shop.ratings", "delta", version=12)},
        summary,
        {"read": 1.5},
    )


def build_table(spark, rows, fields=EFFECTS):
    """Return the dicts `rows` as a result table, on two partitions of `spark` if it is not None."""
    table = pa.Table.from_pylist(rows, build_arrow_schema(fields))
    if spark is None:
        return ArrowTable(table)
    from hcf_spark.spark.arrow import from_arrow
    from hcf_spark.spark.table import SparkTable

    return SparkTable(from_arrow(table, spark).repartition(2))


def make_table(spark, run, fields=EFFECTS):
    theta = run.summary.theta.mean
    values = {"date": START.date(), "timestamp": START, "boolean": True, "bigint": theta, "double": theta}
    rows = [{field.name: values.get(field.type, text) for field in fields} for text in IDS]
    return build_table(spark, rows, fields)


def write_run(spark, store, run_id, theta=1, groups=False):
    run = make_run(run_id, theta)
    grouped = {"group_effects": make_table(spark, run, GROUP_EFFECTS)} if groups else {}
    store.write(run, {"effects": make_table(spark, run), **grouped})
    return run


def read_thetas(store, run_id=None):
    """Return the run's id, and the thetas of its record, its effects and its group effects."""
    run, tables = store.read(run_id)
    frames = tables["effects"], tables.get("group_effects")
    thetas = [None if frame is None else frame.select(["theta"])[0].to_pylist() for frame in frames]
    return [run.run_id, run.summary.theta.mean, *thetas]


def expect_thetas(run_id, theta, groups=False):
    return [run_id, theta, [theta] * len(IDS), [theta] * len(IDS) if groups else None]


def query_delta(table, columns="run_id, theta"):
    """Return the rows that an independent Delta reader sees."""
    query = QueryBuilder().register("t", DeltaTable(table)).execute(f"SELECT {columns} FROM t")
    return sorted(tuple(row.values()) for row in pa.table(query.read_all()).to_pylist())


def make_check(day):
    rate = Interval(0.1 * day, 0.0, 1.0)
    return Check(START + timedelta(days=day), 3, 90, 9, rate, rate, rate, rate, (Power(0.5, 20, 50, 10, 7),))


class Killed(BaseException):
    pass


def raise_killed(*_):
    raise Killed


def write_until_killed(spark, store, before_table, *args, **kwargs):
    """Kill a write just before it changes one of the tables."""
    create = store._ensure_table

    def create_or_raise(name, existing):
        if name == before_table:
            raise Killed
        create(name, existing)

    store._ensure_table = create_or_raise
    try:
        write_run(spark, store, *args, **kwargs)
    except Killed:
        return
    finally:
        del store._ensure_table
    raise AssertionError(f"the write never reached {before_table}")
