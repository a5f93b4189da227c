"""Blocks: the connected components of the evaluator-item graph. Evaluators of different blocks are not comparable.

Each partition labels its local components. Minimum labels propagate between evaluator and item partitions until at
most `MAX_DRIVER_MERGES` label pairs disagree, and the driver merges those.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.partitions import EvaluatorMetadata, Links
from hcf_spark.engine.interface import Partition, PartitionedDataset, ShuffleOutput
from hcf_spark.stats.ragged import Groups, Lookup, label_components
from hcf_spark.stats.records import Record
from hcf_spark.stats.status import TESTED

MAX_DRIVER_MERGES = 200_000  # pairs of labels
MAX_LISTED_MARKETS = 24


class BlockMembership(Record):
    """Per evaluator."""

    block: np.ndarray
    has_peer: np.ndarray


class BlockSizes(Record):
    block: np.ndarray
    ratings: np.ndarray
    testable: np.ndarray


class _Labels(Record):
    label: np.ndarray
    has_peer: np.ndarray | None = None


class _Merges(Record):
    pairs: np.ndarray  # equivalent labels; empty if `too_many`
    too_many: np.ndarray


class _Largest(Record):
    block: np.ndarray  # those with the most testable evaluators
    testable: np.ndarray
    blocks: np.ndarray  # these two have a row per partition
    max_rating_count: np.ndarray


@dataclass(frozen=True)
class Blocks:
    count: int
    largest_share: float  # of the ratings
    largest: dict[int, int]  # testable evaluator count of the largest blocks, in descending order
    membership: PartitionedDataset[BlockMembership]


def find_blocks(dataset: RatingDataset) -> Blocks:
    engine = dataset.engine
    inputs: dict[str, PartitionedDataset] = {"links": dataset.evaluator_links}
    while True:
        sent = engine.map_partitions(_send_to_items, **inputs)
        inputs["received"], to_merge = engine.materialize_all(
            _send_to_evaluators, links=dataset.item_links, sent=sent
        )
        if not (merges := engine.collect(to_merge)).too_many.any():
            break
    membership, sizes = engine.materialize_all(
        partial(_assign_blocks, _merge_labels(merges.pairs)), **inputs, metadata=dataset.metadata
    )
    candidates = engine.collect(engine.map_partitions(_select_largest, sizes=sizes))
    order = np.lexsort([candidates.block, -candidates.testable])[:MAX_LISTED_MARKETS]
    largest = dict(zip(candidates.block[order].tolist(), candidates.testable[order].tolist(), strict=True))
    return Blocks(
        int(candidates.blocks.sum()),
        float(candidates.max_rating_count.max() / dataset.statistics.rating_count),
        largest,
        membership,
    )


def assume_one_block(dataset: RatingDataset) -> Blocks:
    """Return one block of all evaluators, for a design that makes them comparable without shared items."""
    membership = dataset.engine.map_partitions(_assign_one_block, metadata=dataset.metadata)
    return Blocks(1, 1.0, {0: dataset.statistics.evaluator_counts.testable}, membership)


def _assign_one_block(metadata: EvaluatorMetadata) -> BlockMembership:
    return BlockMembership(np.zeros(len(metadata.n), np.int32), metadata.n > 0)


def _find_min_labels(component: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Return, for each member, the minimum label in its component."""
    min_label = np.full(component.max(initial=-1) + 1, np.iinfo(np.int32).max, np.int32)
    np.minimum.at(min_label, component, label)
    return min_label[component]


def _propagate_labels(links: Links, received: _Labels | None, partition: Partition) -> np.ndarray:
    assert links.evaluator is not None
    return _find_min_labels(
        links.component, received.label if received else partition.to_global_index(links.evaluator)
    )


def _send_to_items(
    links: Links, partition: Partition, received: _Labels | None = None
) -> ShuffleOutput[_Labels]:
    return ShuffleOutput(_Labels(_propagate_labels(links, received, partition)), links.bounds)


def _send_to_evaluators(
    links: Links, sent: _Labels, partition: Partition
) -> tuple[ShuffleOutput[_Labels], _Merges]:
    codes, labels = pd.factorize(sent.label)
    min_label = _find_min_labels(label_components(codes, links.component, len(labels)), labels)
    pairs = np.column_stack([labels, min_label])[labels != min_label]
    too_many = len(pairs) * partition.count > MAX_DRIVER_MERGES
    merges = _Merges(pairs[: 0 if too_many else None], np.array([too_many]))
    return ShuffleOutput(_Labels(min_label[codes], links.has_peer), links.bounds), merges


def _merge_labels(pairs: np.ndarray) -> Lookup:
    """Map each label in `pairs` to the minimum label of its transitive closure."""
    codes, labels = pd.factorize(pairs.ravel())
    return Lookup(
        labels, _find_min_labels(label_components(codes, np.arange(len(codes)) // 2, len(labels)), labels)
    )


def _assign_blocks(
    merged: Lookup, links: Links, metadata: EvaluatorMetadata, received: _Labels, partition: Partition
) -> tuple[BlockMembership, ShuffleOutput[BlockSizes]]:
    assert links.evaluator is not None and received.has_peer is not None
    label, block = _propagate_labels(links, received, partition), np.full(len(metadata.n), -1, np.int32)
    block[links.evaluator] = merged.get(label, label)
    has_peer = Groups(links.evaluator, len(block)).sum(received.has_peer) > 0
    active = np.flatnonzero(metadata.n)
    testable = (metadata.status == TESTED).any(1) & has_peer
    sizes = _sum_sizes(BlockSizes(block, metadata.n, testable).take(active))
    return BlockMembership(block, has_peer), partition.shuffle(sizes, sizes.block)


def _sum_sizes(sizes: BlockSizes) -> BlockSizes:
    codes, names = pd.factorize(sizes.block)
    blocks = Groups(codes, len(names))
    return BlockSizes(
        names, *(blocks.sum(counts).astype(np.int64) for counts in (sizes.ratings, sizes.testable))
    )


def _select_largest(sizes: BlockSizes) -> _Largest:
    sizes = _sum_sizes(sizes)
    top = sizes.take(np.lexsort([sizes.block, -sizes.testable])[:MAX_LISTED_MARKETS])
    return _Largest(
        top.block, top.testable, np.array([len(sizes.block)]), np.array([sizes.ratings.max(initial=0)])
    )
