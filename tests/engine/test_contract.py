"""The guarantees that both engines give to a kernel."""

from contextlib import ExitStack
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from hcf_spark.dataset.partitions import OriginalRatings
from hcf_spark.engine.batches import ArrowBatches
from hcf_spark.engine.driver import DriverEngine
from hcf_spark.engine.interface import Factors, ShuffleOutput, Triples
from hcf_spark.methods.paper.embeddings import Values
from hcf_spark.results.ranks import (
    RankRequest,
    extract_q_values,
    extract_ranks,
    partition_by_range,
    rank_range,
)
from hcf_spark.schema import Field
from hcf_spark.spark import payload
from hcf_spark.spark.arrow import from_arrow, to_arrow
from hcf_spark.spark.batches import SparkBatches
from hcf_spark.spark.engine import SparkEngine
from hcf_spark.stats.als import AlsParameters

# From Spark SQL's xxhash64.
HASHES = {"Spark": -4294468057691064905, "Zoë": 8109273077974782866}


def to_batches(engine, **columns):
    table = pa.table(columns)
    if engine.name == "driver":
        return ArrowBatches(table)
    return SparkBatches(from_arrow(table, engine.workspace.spark).repartition(3), engine.workspace)


def partition_integers(engine, count, key=lambda integers: integers):
    """Return the integers below `count`, sorted within each partition."""

    def sort_rows(rows) -> Values:
        return Values(np.sort(rows["id"].to_numpy()))

    integers = np.arange(count)
    return engine.partition_rows(sort_rows, to_batches(engine, id=integers, key=key(integers)), "key")[0]


def test_text_has_the_hash_that_stored_sketches_were_made_with(engine):
    rows = engine.add_hashes(to_batches(engine, text=["Spark", "Zoë", "Spark"]), ["text"])
    table = rows.table if engine.name == "driver" else to_arrow(rows.frame)
    assert dict(zip(*table.to_pydict().values(), strict=True)) == HASHES


@pytest.mark.parametrize("route", ["direct", "relayed, with no shared disk"])
def test_shuffled_rows_arrive_in_the_order_of_their_senders(engine, route, monkeypatch):
    if route != "direct" and engine.name == "spark":
        monkeypatch.setattr("hcf_spark.spark.engine.MAX_DIRECT_PARTITIONS", 2)
        monkeypatch.setattr(engine.workspace, "create_shared_directory", lambda: None)

    def send_records(records, partition) -> tuple[ShuffleOutput[Values], Values]:
        return partition.shuffle(records, records.values // 7), Values.single(values=partition.index)

    received, senders = engine.materialize_all(
        send_records, records=partition_integers(engine, 200, lambda integers: integers % 4)
    )
    expected = sorted(range(200), key=lambda number: (number // 7 % 5, number % 4, number))
    assert engine.collect(received).values.tolist() == expected
    assert engine.collect(senders).values.tolist() == [0, 1, 2, 3]


def test_samples_unions_and_missing_inputs(engine):
    hundred, two = partition_integers(engine, 100), partition_integers(engine, 2)

    def take_first(rows, quota) -> Values:  # a record may have the name that `partition_rows` uses
        return rows.take(slice(quota))

    def count(records, other) -> Values:
        return Values.single(values=-1 if other is None else len(other.values))

    assert engine.sample(take_first, 100, 30, rows=hundred).values.tolist() == [
        *range(0, 75, 5),
        *range(1, 75, 5),
    ]
    assert engine.collect(engine.map_partitions(count, records=hundred, other=two)).values.tolist() == [
        1,
        1,
        -1,
        -1,
        -1,
    ]
    assert engine.collect(engine.take_partitions(engine.union(two, hundred), 1)).values.tolist() == [
        0,
        *range(0, 100, 5),
    ]


def test_a_table_has_its_fields_and_nan_is_null(engine):
    types = {"id": "string", "value": "double", "day": "date", "at": "timestamp", "absent": "bigint"}

    def build_columns(records):
        days = np.where(records.values, np.datetime64("2026-01-05"), np.datetime64("NaT", "D"))
        value = np.where(records.values, 2.5, np.nan)
        return {"id": records.values, "value": value, "day": days, "at": days.astype("M8[us]")}

    fields = tuple(Field(*pair, "") for pair in types.items())
    with ExitStack() as scope:
        if engine.name == "spark":
            engine.workspace.spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
            scope.callback(engine.workspace.spark.conf.unset, "spark.sql.session.timeZone")
        table = engine.create_table(fields, build_columns, records=partition_integers(engine, 2)).select(
            order_by=["id"]
        )
    assert list(map(str, table.schema.types[:3])) == ["string", "double", "date32[day]"]
    assert [tuple(row.values()) for row in table.to_pylist()] == [
        ("0", None, None, None, None),
        ("1", 2.5, date(2026, 1, 5), datetime(2026, 1, 5, tzinfo=UTC), None),
    ]


def test_q_values_and_ranks_over_many_partitions_equal_scipys(engine):
    rng = np.random.default_rng(0)
    p = np.column_stack([rng.random(3000) ** 4, rng.integers(0, 21, 3000) / 20])  # skewed; tied, with 0 and 1
    p[rng.random(p.shape) < 0.2] = np.nan
    rows = partition_integers(engine, 3000, lambda integers: integers % 3 * 2)

    def request_ranks(records, partition) -> ShuffleOutput[RankRequest]:
        return partition_by_range(p[records.values], partition)

    def extract_results(records, ranked) -> Values:
        shape = len(records.values), 2
        return Values(
            np.column_stack([records.values, extract_q_values(shape, ranked), extract_ranks(shape, ranked)])
        )

    ranked = engine.map_partitions(rank_range, requests=engine.map_partitions(request_ranks, records=rows))
    actual = engine.collect(engine.map_partitions(extract_results, records=rows, ranked=ranked)).values
    actual = actual[np.argsort(actual[:, 0])]
    assert (np.isnan(actual[:, 1:3]) == np.isnan(p)).all()
    for family, tested in enumerate(~np.isnan(p.T)):
        np.testing.assert_allclose(
            actual[tested, 1 + family], stats.false_discovery_control(p[tested, family])
        )
        np.testing.assert_array_equal(actual[tested, 3 + family], stats.rankdata(p[tested, family], "min"))


def test_both_engines_reach_one_loss_in_every_copy(workspace):
    rng, als, losses = np.random.default_rng(0), AlsParameters(4, 0.1, 15, 0), []
    user, item = np.nonzero(rng.random((300, 200)) < rng.uniform(0.02, 0.5, (300, 1)))
    rating = np.vecdot(rng.normal(size=(300, 3))[user], rng.normal(size=(200, 3))[item]) + rng.normal(
        size=len(user)
    )
    copies = [Triples(2 * user + k, 2 * item + k, (1 + k) * rating) for k in (0, 1)]

    def select_triples(records) -> Triples:
        return Triples.join([copy.take(records.values) for copy in copies])

    def to_global_indices(actual, partition) -> Factors:
        return Factors(partition.to_global_index(actual.local_index), actual.copy, actual.factors)

    for engine in (DriverEngine(3), SparkEngine(3, workspace, workspace)):
        fit = engine.factorize(
            engine.map_partitions(select_triples, records=partition_integers(engine, len(user))),
            500,
            als,
            range(4, 6),
        )
        sides = [engine.collect(engine.map_partitions(to_global_indices, actual=side)) for side in fit]
        for k in (0, 1):
            of_copy = [side.take(np.flatnonzero(side.copy == 4 + k)) for side in sides]
            u, v = (
                side.factors[np.argsort(side.local_index)][rows]
                for side, rows in zip(of_copy, (user, item), strict=True)
            )
            losses.append(np.square((1 + k) * rating - np.vecdot(u, v)).sum() + 0.1 * np.sum(u**2 + v**2))
    np.testing.assert_allclose(losses[:2], losses[2:], rtol=0.01)
    assert losses[0] < 0.5 * rating @ rating


@pytest.mark.parametrize("uses_file", [False, True])
def test_a_record_survives_serialization(tmp_path, uses_file):
    record = OriginalRatings(
        np.ones((0, 3), "f2"), np.eye(2, dtype=bool), pa.array(["x", "é", None])[1:], np.arange(9)[::2]
    )
    with payload.open_writer(tmp_path if uses_file else None) as write:
        sent = [write(payload.to_table(record)) for _ in range(2)][-1]
    restored = payload.to_record(payload.read_table(sent))
    assert (type(restored), restored.owner, restored.item_id.to_pylist()) == (
        OriginalRatings,
        None,
        ["é", None],
    )
    for name in ("rating", "item", "item_hash"):
        np.testing.assert_array_equal(getattr(restored, name), getattr(record, name), strict=True)
    assert pa.ipc.open_stream(next(tmp_path.iterdir()).read_bytes() if uses_file else sent).read_all()


def test_a_partition_may_add_no_row_to_a_table_of_text(engine):
    def build_columns(records):
        return {"id": records.values[records.values == 1]}

    table = engine.create_table(
        (Field("id", "string", ""),), build_columns, records=partition_integers(engine, 3)
    )
    assert table.select()["id"].to_pylist() == ["1"]
