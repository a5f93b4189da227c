"""The level of each trait in each market: pair-level where it varies within items, and item-level elsewhere."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.partitions import ItemPartition
from hcf_spark.engine.interface import Partition, PartitionedDataset, ShuffleOutput
from hcf_spark.stats.ragged import Groups
from hcf_spark.stats.records import Record
from hcf_spark.stats.traits import is_treated, varies_within_items

# Of the trait in a market. A pair-level trait's within-item share is then 1 with a standard error below 1/4.
_MIN_SUM_OF_SQUARES = 20


@dataclass(frozen=True)
class TraitLevel:
    pair_level: bool  # in the table as a whole
    exceptions: tuple[int, ...] = ()  # the markets with the other level

    def is_pair_level(self, market: np.ndarray) -> np.ndarray:
        return np.isin(market, self.exceptions) != self.pair_level


class MarketIndices(Record):
    market: np.ndarray


class _TraitSums(Record):
    market: np.ndarray
    sums: np.ndarray  # the three arguments of `varies_within_items`


def find_trait_level(dataset: RatingDataset, trait: int, raters: PartitionedDataset) -> TraitLevel:
    """Return the markets whose level differs from the table's. `raters` holds each rater's `market`."""
    engine, pair_level = dataset.engine, dataset.statistics.traits[trait].pair_level
    sums = engine.map_partitions(partial(_sum_trait_terms, trait), ratings=dataset.items, raters=raters)
    exceptions = engine.collect(engine.map_partitions(partial(_select_exceptions, pair_level), terms=sums))
    return TraitLevel(pair_level, tuple(exceptions.market.tolist()))


def _sum_by_market(market: np.ndarray, terms: np.ndarray) -> _TraitSums:
    codes, markets = pd.factorize(market)
    return _TraitSums(markets, Groups(codes, len(markets)).sum(terms))


def _sum_trait_terms(
    trait: int, ratings: ItemPartition, raters: MarketIndices, partition: Partition
) -> ShuffleOutput[_TraitSums]:
    treated = is_treated(ratings.traits, trait)
    other_count = ratings.items.counts[ratings.item] - 1
    control_share = ratings.items.sum(~treated)[ratings.item] / np.maximum(other_count, 1)
    terms = np.column_stack([treated * control_share, treated & (other_count > 0), other_count > 0])
    sums = _sum_by_market(raters.market[ratings.rater], terms)
    return partition.shuffle(sums, pd.util.hash_array(sums.market).view(np.int64))


def _select_exceptions(pair_level: bool, terms: _TraitSums) -> MarketIndices:
    totals = _sum_by_market(terms.market, terms.sums)
    within, treated_count, rating_count = totals.sums.T
    is_informative = treated_count * (rating_count - treated_count) > _MIN_SUM_OF_SQUARES * rating_count
    is_exception = is_informative & (varies_within_items(within, treated_count, rating_count) != pair_level)
    return MarketIndices(totals.market[is_exception])
