"""Markets: the sets of evaluators who are compared, each a block or a weakly connected community of one.

The largest markets are *listed* and indexed from 0. Each has its own meta-regression.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from hcf_spark.dataset.blocks import MAX_LISTED_MARKETS, BlockMembership, assume_one_block, find_blocks
from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.communities import detect_communities, find_modal_label
from hcf_spark.dataset.partitions import EvaluatorMetadata, EvaluatorPartition, ItemPartition, Profiles
from hcf_spark.dataset.trait_levels import MarketIndices, TraitLevel, find_trait_level
from hcf_spark.engine.interface import PartitionedDataset, ShuffleOutput
from hcf_spark.schema import Status
from hcf_spark.stats.ragged import Groups, Lookup
from hcf_spark.stats.records import Record, Text
from hcf_spark.stats.status import STATUS_CODES, TESTED, demote_status
from hcf_spark.stats.traits import is_treated

NO_MARKET = -1
MIN_LISTED_MARKET_SIZE = 60  # testable evaluators
_RATING_SAMPLE = 300_000
_MIN_SHARED_RATINGS = 1.5  # of a random rating's item; reached when half of the ratings have a peer


class MarketAssignment(Record):
    """Per evaluator."""

    market: np.ndarray  # NO_MARKET if no other evaluator rated any of their items

    def to_market_number(self, listed: int) -> np.ndarray:
        """Return `effects.market`: from 1 if listed, 0 if unlisted, and NaN without a market."""
        return np.where(self.market == NO_MARKET, np.nan, (self.market < listed) * (self.market + 1))


class _Pairs(Record):
    evaluator: np.ndarray
    item: np.ndarray


class _Votes(Record):
    community: np.ndarray


class _MarketCounts(Record):
    market: np.ndarray
    testable: np.ndarray
    example: Text


class _ItemCounts(Record):
    sums: (
        np.ndarray
    )  # (partitions, strata × trait values, 2): sums of items' rating counts, and of their squares


@dataclass(frozen=True)
class Markets:
    blocks: int
    largest_block_share: float
    testable: tuple[int, ...]  # evaluators of each listed market
    examples: tuple[str, ...]
    unlisted: int  # testable evaluators of the other markets
    metadata: PartitionedDataset[EvaluatorMetadata]  # with reference and disconnected statuses set
    assignment: PartitionedDataset[MarketAssignment]
    raters: dict[str, PartitionedDataset[MarketAssignment]]  # item-kernel input; empty for one market
    levels: tuple[TraitLevel, ...]  # of each trait

    @property
    def stratum_count(self) -> int:
        """The number of listed markets, plus one for all unlisted markets together."""
        return self.listed + (self.unlisted > 0)

    @property
    def listed(self) -> int:
        return len(self.testable)


def needs_shared_items(dataset: RatingDataset) -> bool:
    """Return False for an experiment in which other evaluators' ratings say nothing that the design does not."""
    design, per_item = dataset.design, dataset.statistics.variables["ratings per item"]
    is_shared = per_item.mean + per_item.sd**2 / per_item.mean >= _MIN_SHARED_RATINGS
    has_peers = design.has_items and is_shared and dataset.statistics.evaluator_count > 1
    return not design.has_known_zero or (has_peers and not design.paired)


def find_markets(dataset: RatingDataset, trait_level: str = "auto") -> Markets:
    """Assign evaluators to markets. With the setting `trait_level` at "auto", each market has its own level."""
    engine, is_shared = dataset.engine, needs_shared_items(dataset)
    blocks = find_blocks(dataset) if is_shared else assume_one_block(dataset)
    inputs: dict[str, PartitionedDataset] = {"metadata": dataset.metadata, "membership": blocks.membership}
    item_communities, sizes = (
        _sample_communities(dataset, trait_level) if is_shared else (pd.Series(), pd.Series())
    )
    if len(sizes) > 1:
        votes = engine.map_partitions(
            partial(_send_votes, Lookup(item_communities.index, item_communities)), ratings=dataset.items
        )
        inputs |= {"ratings": dataset.evaluators, "votes": votes}
    else:
        sizes = pd.Series(blocks.largest)
    listed = sizes.index[: max(1, min(np.sum(sizes >= MIN_LISTED_MARKET_SIZE), MAX_LISTED_MARKETS))].tolist()
    metadata, assignment, market_counts = engine.materialize_all(
        partial(_assign_markets, listed, dataset.design.has_known_zero), **inputs, profiles=dataset.profiles
    )
    counts = engine.collect(market_counts)
    by_market = pd.DataFrame({"testable": counts.testable, "example": counts.example.to_pylist()}).groupby(
        counts.market
    )
    testable, examples = by_market.testable.sum().tolist(), by_market.example.first().fillna("").tolist()
    markets = Markets(
        blocks.count,
        blocks.largest_share,
        tuple(testable[:-1]),
        tuple(examples[:-1]),
        testable[-1],
        metadata,
        assignment,
        {},
        tuple(TraitLevel(trait.pair_level) for trait in dataset.statistics.traits),
    )
    if markets.stratum_count == 1:
        return markets
    raters = engine.materialize(
        partial(_send_markets, markets.stratum_count), ratings=dataset.evaluators, assignment=assignment
    )
    levels = list(markets.levels)
    for trait, statistics in enumerate(dataset.statistics.traits):
        if trait_level == "auto" and statistics.mixed_items:  # otherwise it is item-level in every market
            indices = engine.map_partitions(
                _send_market_indices, ratings=dataset.evaluators, assignment=assignment
            )
            levels[trait] = find_trait_level(dataset, trait, indices)
    return replace(markets, raters={"raters": raters}, levels=tuple(levels))


def get_rating_markets(ratings: ItemPartition, raters: MarketAssignment | None) -> np.ndarray:
    """Return each rating's market index, below `Markets.stratum_count`."""
    return raters.market[ratings.rater] if raters else np.zeros(len(ratings.y), np.int8)


def estimate_item_sampling_factors(dataset: RatingDataset, markets: Markets, trait: int) -> np.ndarray:
    """Return each stratum's 1 / m(treated) + 1 / m(control), where m is Kish's effective number of items."""
    kernel = partial(_count_item_ratings, trait, 2 * markets.stratum_count)
    counts = dataset.engine.collect(
        dataset.engine.map_partitions(kernel, ratings=dataset.items, **markets.raters)
    )
    total, squares = counts.sums.sum(0).T
    return (squares / np.maximum(total, 1) ** 2).reshape(-1, 2).sum(1)


def _count_item_ratings(
    trait: int, cell_count: int, ratings: ItemPartition, raters: MarketAssignment | None = None
) -> _ItemCounts:
    cells = Groups(2 * get_rating_markets(ratings, raters) + is_treated(ratings.traits, trait), cell_count)
    return _ItemCounts.single(
        sums=np.column_stack([cells.counts, cells.sum(ratings.items.counts[ratings.item])])
    )


def _send_markets(
    stratum_count: int, ratings: EvaluatorPartition, assignment: MarketAssignment
) -> ShuffleOutput[MarketAssignment]:
    return ratings.send_to_items(
        MarketAssignment(assignment.market.clip(0, stratum_count - 1).astype(np.int8))
    )


def _send_market_indices(
    ratings: EvaluatorPartition, assignment: MarketAssignment
) -> ShuffleOutput[MarketIndices]:
    return ratings.send_to_items(MarketIndices(assignment.market))


def _sample_communities(dataset: RatingDataset, trait_level: str) -> tuple[pd.Series, pd.Series]:
    """Return each item's community, and the sizes of the large communities, from a sample of evaluators."""
    if dataset.statistics.evaluator_counts.references or trait_level == "pair":
        # Zero does not come from the peers.
        return pd.Series(), pd.Series()
    share = min(1.0, _RATING_SAMPLE / max(dataset.statistics.evaluator_counts.modeled_ratings, 1))
    pairs = dataset.engine.collect(
        dataset.engine.map_partitions(partial(_sample_pairs, share), ratings=dataset.items)
    )
    # Items with at most 2 raters carry no information about communities.
    pairs = pairs.take(np.flatnonzero(pd.Series(pairs.item).groupby(pairs.item).transform("size") > 2))
    (evaluator, _) = pd.factorize(pairs.evaluator, sort=True)
    (item, codes) = pd.factorize(pairs.item, sort=True)
    if not len(item):
        return pd.Series(), pd.Series()
    community = detect_communities(evaluator, item, MIN_LISTED_MARKET_SIZE // 2)
    sizes = pd.Series(find_modal_label(evaluator, community[item])).value_counts()
    sizes = sizes[sizes >= MIN_LISTED_MARKET_SIZE // 2] / share
    return pd.Series(community, codes)[np.isin(community, sizes.index)], sizes


def _sample_pairs(share: float, ratings: ItemPartition) -> _Pairs:
    is_sampled = pd.util.hash_array(ratings.rater_global_index) / 2.0**64 <= share
    rows = np.flatnonzero((ratings.is_modeled & is_sampled)[ratings.rater])
    return _Pairs(
        ratings.rater_global_index[ratings.rater[rows]], ratings.item_global_index[ratings.item[rows]]
    )


def _send_votes(item_communities: Lookup, ratings: ItemPartition) -> ShuffleOutput[_Votes]:
    community = item_communities.get(ratings.item_global_index, NO_MARKET).astype(np.int32)
    return ratings.send_to_evaluators(_Votes(community[ratings.item]))


def _assign_markets(
    listed: list[int],
    has_known_zero: bool,
    metadata: EvaluatorMetadata,
    membership: BlockMembership,
    profiles: Profiles,
    ratings: EvaluatorPartition | None = None,
    votes: _Votes | None = None,
) -> tuple[EvaluatorMetadata, MarketAssignment, _MarketCounts]:
    """Assign markets. Unlisted ones get disjoint indices: even offsets for blocks, odd for communities."""
    label, market = membership.block, 2 * membership.block.astype(np.int64) + len(listed)
    if ratings and votes:
        label, has_vote = np.full(len(market), NO_MARKET), votes.community != NO_MARKET
        voted = find_modal_label(ratings.evaluator[has_vote], votes.community[has_vote])
        label[: len(voted)] = voted
        market = np.where(label == NO_MARKET, market, 2 * label + 1 + len(listed))
    market = np.where(
        membership.has_peer | has_known_zero, Lookup(listed, range(len(listed))).get(label, market), NO_MARKET
    )
    status = demote_status(metadata.status, (market == NO_MARKET)[:, None], Status.DISCONNECTED)
    status[metadata.reference] = STATUS_CODES[Status.REFERENCE]
    testable = np.flatnonzero((status == TESTED).any(1))
    market_counts, market_indices = np.minimum(market[testable], len(listed)), np.arange(len(listed) + 1)
    example = (
        pd.Series(profiles.id.take(testable).to_pandas())
        .groupby(market_counts)
        .first()
        .reindex(market_indices)
    )
    counts = _MarketCounts(
        market_indices,
        np.bincount(market_counts, minlength=len(market_indices)),
        pa.array(example, pa.string(), from_pandas=True),
    )
    return replace(metadata, status=status), MarketAssignment(market), counts
