"""A pooled theta per group of evaluators, including those with too few ratings to be tested individually.

Sums are shuffled by market, where groups are compared, and then by group.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.by_evaluator import hash_text
from hcf_spark.dataset.markets import Markets
from hcf_spark.dataset.partitions import Profiles
from hcf_spark.dataset.trait_levels import TraitLevel
from hcf_spark.engine.interface import Partition, PartitionedDataset, ShuffleOutput
from hcf_spark.engine.table import ResultTable
from hcf_spark.methods.estimates import GroupMembers, TraitEstimates
from hcf_spark.results.aggregates import EstimateAggregates, Measure, aggregate_estimates
from hcf_spark.results.effects import get_trait_names
from hcf_spark.results.pooling import build_member_terms, compare_group_means, compute_group_means
from hcf_spark.results.ranks import (
    RankRequest,
    RankResponse,
    extract_q_values,
    partition_by_range,
    rank_range,
)
from hcf_spark.schema import GROUP_EFFECTS, Status
from hcf_spark.stats.inference import HypothesisTest
from hcf_spark.stats.ragged import Groups
from hcf_spark.stats.records import Record, Text

MIN_MEMBER_COUNT = 5
_MAX_MARKET_SHARE = 0.98  # of a market's members
_FIXED_ZERO = -1  # the merged market whose groups are not compared with each other
_STATUSES = pa.array([Status.TESTED.value, "whole_block", "too_few_evaluators"])


class _Cells(Record):
    """A row per group and market."""

    group: Text
    market: np.ndarray
    counts: np.ndarray  # members, ratings, treated ratings, members who can be compared, and the undecided
    sums: np.ndarray


class _Pooled(Record):
    group: Text
    trait: np.ndarray
    status: np.ndarray
    counts: np.ndarray
    theta: np.ndarray
    se: np.ndarray
    own_se: np.ndarray
    dof: np.ndarray


def build_group_effects(
    dataset: RatingDataset, markets: Markets, estimates: list[TraitEstimates], test: HypothesisTest
) -> tuple[ResultTable, EstimateAggregates]:
    """Return the `group_effects` table and the aggregates of its estimates."""
    engine, pooled = dataset.engine, []
    for trait, estimate in enumerate(estimates):
        assert estimate.members
        # Zero is fixed in pair-level markets, or in all where it does not come from the peers.
        is_fixed = estimate.zero in ("reference", "randomized")
        level = TraitLevel(pair_level=True) if is_fixed else markets.levels[trait]
        cells = engine.map_partitions(_build_cells, members=estimate.members, profiles=dataset.profiles)
        cells = engine.map_partitions(partial(_select_comparable, level, markets.listed), cells=cells)
        cells = engine.map_partitions(_compare_cells, cells=cells)
        pooled.append(engine.materialize(partial(_pool_cells, trait), cells=cells))
    groups, names = engine.union(*pooled), get_trait_names(dataset)
    response = engine.materialize(
        rank_range, requests=engine.map_partitions(partial(_request_ranks, test), groups=groups)
    )
    inputs: dict[str, PartitionedDataset] = {"groups": groups, "response": response}
    rows = engine.create_table(GROUP_EFFECTS, partial(_build_columns, test, names), **inputs)
    return rows, engine.collect(engine.map_partitions(partial(_aggregate_groups, test, names), **inputs))


def _merge_cells(cells: _Cells) -> _Cells:
    encoded = cells.group.dictionary_encode()
    codes, keys = pd.factorize(cells.market * (len(encoded.dictionary) + 1) + encoded.indices.to_numpy())
    market, group = np.divmod(keys, len(encoded.dictionary) + 1)
    rows = Groups(codes, len(keys))
    return _Cells(encoded.dictionary.take(group), market, rows.sum(cells.counts), rows.sum(cells.sums))


def _build_cells(members: GroupMembers, profiles: Profiles, partition: Partition) -> ShuffleOutput[_Cells]:
    one = np.ones(len(members.n))
    counts = np.column_stack([one, members.n, members.n_treated, one, ~members.decided])
    cells = _merge_cells(
        _Cells(profiles.group.take(members.local_index), members.market, counts, build_member_terms(members))
    )
    return partition.shuffle(cells, pd.util.hash_array(cells.market).view(np.int64))


def _select_comparable(
    level: TraitLevel, listed: int, cells: _Cells, partition: Partition
) -> ShuffleOutput[_Cells]:
    """Zero the sums of a group that spans its whole market. Merge the small markets, and the pair-level ones."""
    cells = _merge_cells(cells)
    members = pd.Series(cells.counts[:, 0])
    market_size = members.groupby(cells.market).transform("sum")
    is_fixed = level.is_pair_level(cells.market)
    compared = (members <= _MAX_MARKET_SHARE * market_size).to_numpy() | is_fixed
    cells.counts[:, 3:] *= compared[:, None]
    market = np.where(is_fixed, _FIXED_ZERO, np.minimum(cells.market, listed))
    return partition.shuffle(replace(cells, market=market, sums=cells.sums * compared[:, None]), market)


def _compare_cells(cells: _Cells, partition: Partition) -> ShuffleOutput[_Cells]:
    """Replace the sums by terms that are additive over a group's markets."""
    cells = _merge_cells(cells)
    terms = np.zeros((len(cells.market), 6))
    for market in np.unique(cells.market[cells.counts[:, 3] > 0]):
        rows = np.flatnonzero((cells.market == market) & (cells.counts[:, 3] > 0))
        by_peers = market != _FIXED_ZERO and len(rows) > 1
        means = (compare_group_means if by_peers else compute_group_means)(cells.sums[rows])
        own_variance = means.weight**2 * means.own_variance
        zero_variance = means.weight**2 * means.zero_variance
        by_weight = means.weight * [np.ones(len(rows)), means.theta, means.unit]
        terms[rows] = np.column_stack(
            [*by_weight, own_variance, zero_variance, (own_variance + zero_variance) ** 2 / means.dof]
        )
    return partition.shuffle(replace(cells, market=0 * cells.market, sums=terms), hash_text(cells.group))


def _pool_cells(trait: int, cells: _Cells) -> _Pooled:
    cells = _merge_cells(cells)
    status = np.select(
        [cells.counts[:, 0] < MIN_MEMBER_COUNT, cells.counts[:, 3] < MIN_MEMBER_COUNT], [2, 1], 0
    )
    sums = np.where(status[:, None] == 0, cells.sums, np.nan)
    weight, theta, unit, own_variance, zero_variance, satterthwaite_denominator = sums.T
    dof = (own_variance + zero_variance) ** 2 / satterthwaite_denominator
    scaled = unit / weight**2 * [theta, np.sqrt(own_variance + zero_variance), np.sqrt(own_variance)]
    return _Pooled(cells.group, np.full(len(status), trait), status, cells.counts, *scaled, dof)  # type: ignore[call-arg]


def _request_ranks(test: HypothesisTest, groups: _Pooled, partition: Partition) -> ShuffleOutput[RankRequest]:
    return partition_by_range(test.compute_p_value(groups.theta, groups.se, groups.dof)[:, None], partition)


def _build_columns(
    test: HypothesisTest, traits: Text, groups: _Pooled, response: RankResponse
) -> dict[str, Any]:
    q = extract_q_values((len(groups.theta), 1), response)[:, 0]
    return {
        "group": groups.group,
        "trait": traits.take(groups.trait),
        "status": _STATUSES.take(groups.status),
        **dict(zip(("evaluators", "n", "n_treated"), groups.counts.T, strict=False)),
        **test.build_columns(groups.theta, groups.se, groups.dof),
        "q_value": q,
        "flagged": (q <= test.fdr) & (groups.counts[:, 4] == 0),
        "own_se": groups.own_se,
    }


def _aggregate_groups(
    test: HypothesisTest, traits: Text, groups: _Pooled, response: RankResponse, partition: Partition
) -> EstimateAggregates:
    flagged = _build_columns(test, traits, groups, response)["flagged"]
    tested = [(groups.trait == trait) & (groups.status == 0) for trait in range(len(traits))]
    return EstimateAggregates.join(
        [
            aggregate_estimates(k, Measure.THETA, groups.theta[rows], flagged[rows], partition.count)
            for k, rows in enumerate(tested)
        ]
    )
