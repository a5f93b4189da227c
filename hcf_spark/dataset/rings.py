"""Detection of rings: accounts that repeat most of another account's ratings.

MinHash banding proposes similar accounts without comparing all pairs. Each connected component of them has a *root*,
and an account joins the root's ring if it repeats the root's deviations from the items' other raters.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special

from hcf_spark.dataset.partitions import EvaluatorMetadata, EvaluatorPartition, OriginalRatings, Profiles
from hcf_spark.dataset.statistics import hash_ratings
from hcf_spark.engine.interface import Engine, Partition, PartitionedDataset, ShuffleOutput
from hcf_spark.stats.ragged import Groups, Lookup
from hcf_spark.stats.records import Record, Text

NO_RING = -1
# Two accounts that each change a tenth of a source's ratings and drop a tenth match in 0.9³ = 0.73 of theirs.
_MIN_MATCH_SHARE = 0.6
# Such an account has a Jaccard index of 0.74 with the source, and is missed with probability (1 − 0.74⁴)¹⁶ = 0.003.
_BAND_COUNT, _BAND_SIZE = 16, 4
_BIN_BITS = 4  # each permutation fills 2⁴ bins of the signature
_MIN_RATING_COUNT = 20  # fewer ratings have too few deviations to reach significance
_FAMILY_ERROR_RATE = 0.01  # Bonferroni bound on any false ring among independent raters
_BITMAP_SIZE = 256  # linear counting saturates near 256 ln 256 = 1,400 distinct raters
_MAX_RING_SHARE = (
    1 / 3
)  # of the raters of its items; a larger share may be the accurate annotators among spammers
_EMPTY = np.iinfo(np.uint32).max


class Rings(Record):
    """Per evaluator."""

    root: np.ndarray  # the global index of their ring's root, or NO_RING
    root_id: Text


class RingMembers(Record):
    """One row per member other than the root, in the root's partition."""

    root: np.ndarray
    root_id: Text
    id: Text


class _Bands(Record):
    key: np.ndarray
    global_index: np.ndarray
    id_hash: np.ndarray
    signature: np.ndarray  # one byte per bin; 0 if it is empty


class _Edges(Record):
    source: np.ndarray
    target: np.ndarray


class _Labels(Record):
    global_index: np.ndarray
    root: np.ndarray
    root_rating_count: np.ndarray
    root_id: Text


class _Count(Record):
    count: np.ndarray


class _LabeledRatings(Record):
    item_hash: np.ndarray
    rating: np.ndarray
    global_index: np.ndarray
    root: np.ndarray
    bit: np.ndarray  # the evaluator's in `rater_bitmap`
    is_control: np.ndarray
    is_habitual: np.ndarray  # the value of most of the evaluator's ratings


class _Evidence(Record):
    global_index: np.ndarray
    sums: np.ndarray  # see _compare_with_roots
    rater_bitmap: np.ndarray  # a bit for the hash of each unlinked rater of the items shared with the root


def find_rings(
    engine: Engine, evaluator_count: int, **inputs: PartitionedDataset
) -> tuple[PartitionedDataset[Rings], PartitionedDataset[RingMembers]] | None:
    """Return the rings, or None without similar accounts. `inputs` are those of `_compute_bands`."""
    edges, counts = engine.materialize_all(
        _link_similar, bands=engine.map_partitions(_compute_bands, **inputs)
    )
    if not engine.collect(counts).count.any():
        return None
    accounts = {"metadata": inputs["metadata"], "profiles": inputs["profiles"]}
    messages: dict[str, PartitionedDataset] = {}
    while engine.collect(counts).count.any():
        labels, messages["received"], counts = engine.materialize_all(
            _propagate_labels, **accounts, edges=edges, **messages
        )
    rows = engine.map_partitions(
        _shuffle_by_item,
        ratings=inputs["ratings"],
        profiles=inputs["profiles"],
        original=inputs["original"],
        labels=labels,
    )
    confirmed, members = engine.materialize_all(
        partial(_confirm_members, evaluator_count),
        **accounts,
        labels=labels,
        evidence=engine.map_partitions(_compare_with_roots, rows=rows),
    )
    return engine.materialize(
        _assign_rings, metadata=inputs["metadata"], confirmed=confirmed, members=members
    ), members


def _compute_bands(
    metadata: EvaluatorMetadata,
    profiles: Profiles,
    ratings: EvaluatorPartition,
    original: OriginalRatings,
    partition: Partition,
) -> ShuffleOutput[_Bands]:
    """Shuffle each account's MinHash signature of its (item, rating) pairs, once per band."""
    eligible = np.flatnonzero(metadata.n >= _MIN_RATING_COUNT)
    rows, evaluators = ratings.find_rows(eligible)
    hashes, permutation_count = hash_ratings(original)[rows], _BAND_COUNT * _BAND_SIZE >> _BIN_BITS
    minima = np.full((permutation_count, len(eligible) << _BIN_BITS), _EMPTY, np.uint32)
    for index, bins in enumerate(minima):
        bin_index = (hashes >> index * _BIN_BITS).astype(np.uint8) % 2**_BIN_BITS
        rank = (hashes >> 16 + index * _BIN_BITS).astype(np.uint32)
        np.minimum.at(bins, evaluators.codes << _BIN_BITS | bin_index, rank)
    minima = np.hstack(list(minima.reshape(permutation_count, len(eligible), 2**_BIN_BITS)))
    signature = np.where(minima == _EMPTY, 0, 1 + minima % 255).astype(np.uint8)
    bands = minima.reshape(len(eligible), _BAND_COUNT, _BAND_SIZE)
    account, band = np.nonzero((bands == _EMPTY).sum(2) <= 1)  # emptier bands would collide by chance
    key = pd.util.hash_array(bands[account, band].sum(1, np.int64) * _BAND_COUNT + band).view(np.int64)
    local_index = eligible[account]
    return partition.shuffle(
        _Bands(key, partition.to_global_index(local_index), profiles.hash[local_index], signature[account]),
        key,
    )


def _link_similar(bands: _Bands, partition: Partition) -> tuple[ShuffleOutput[_Edges], _Count]:
    """Link each account to the first of its bucket, if their signatures are similar enough."""
    bands = bands.take(np.flatnonzero(pd.Series(bands.key).duplicated(keep=False)))
    bands = bands.take(np.lexsort([bands.id_hash, bands.key]))
    first = bands.take(np.searchsorted(bands.key, bands.key))
    is_filled = (bands.signature | first.signature) > 0
    jaccard = ((bands.signature == first.signature) & is_filled).sum(1) / is_filled.sum(1)
    is_similar = jaccard >= _MIN_MATCH_SHARE / (2 - _MIN_MATCH_SHARE)
    pairs = np.stack([bands.global_index, first.global_index])
    pairs = np.unique(pairs[:, is_similar & (pairs[0] != pairs[1])], axis=1)
    edges = _Edges(pairs.ravel(), pairs[::-1].ravel())
    return partition.shuffle(edges, edges.source), _Count.single(count=pairs.size)


def _propagate_labels(
    metadata: EvaluatorMetadata,
    profiles: Profiles,
    edges: _Edges,
    partition: Partition,
    received: _Labels | None = None,
) -> tuple[_Labels, ShuffleOutput[_Labels], _Count]:
    """Adopt the neighbouring root with the most ratings, then the shortest and first id. Count the other labels."""
    linked = np.unique(edges.source)
    local_index = partition.to_local_index(linked)
    offers = received or _Labels(linked, linked, metadata.n[local_index], profiles.id.take(local_index))
    keys = [offers.global_index, -offers.root_rating_count, pc.utf8_length(offers.root_id), offers.root_id]
    table = pa.table(keys, names=["account", "count", "length", "id"])
    offers = offers.take(
        pc.sort_indices(table, [(name, "ascending") for name in table.column_names]).to_numpy()
    )
    labels = offers.take(np.searchsorted(offers.global_index, linked))
    conflict_count = np.sum(offers.root != labels.root[np.searchsorted(linked, offers.global_index)])
    sent = labels.take(np.searchsorted(linked, np.r_[edges.source, linked]))
    sent = replace(sent, global_index=np.r_[edges.target, linked])
    return (
        labels,
        partition.shuffle(sent, sent.global_index),
        _Count.single(count=conflict_count if received else len(linked)),
    )


def _shuffle_by_item(
    ratings: EvaluatorPartition,
    profiles: Profiles,
    original: OriginalRatings,
    labels: _Labels,
    partition: Partition,
) -> ShuffleOutput[_LabeledRatings]:
    root = np.full(ratings.size, NO_RING, np.int32)
    root[partition.to_local_index(labels.global_index)] = labels.root
    rows = _LabeledRatings(
        original.item_hash[original.item],
        original.rating,
        partition.to_global_index(ratings.evaluator),
        root[ratings.evaluator],
        (profiles.hash % _BITMAP_SIZE).astype(np.uint8)[ratings.evaluator],
        ratings.traits == 0,
        2 * _count_equal(ratings.evaluator, original.rating) > ratings.evaluators.counts[ratings.evaluator],
    )
    return partition.shuffle(rows, rows.item_hash)


def _count_equal(group: np.ndarray, rating: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    """Return, per row, the number of rows in `mask` that have the same `group` and `rating`."""
    value, values = pd.factorize(rating)
    cell = pd.factorize(group.astype(np.int64) * len(values) + value)[0]
    return np.bincount(cell, mask)[cell]


def _compare_with_roots(rows: _LabeledRatings, partition: Partition) -> ShuffleOutput[_Evidence]:
    """Sum, per account, its matches with the root, overall and where the root deviates from the unlinked raters.

    Accurate annotators share the items' modal ratings, and lenient ones their habitual rating, so neither is evidence.
    Nor are treated ratings, on which biased evaluators deviate alike.
    """
    item, is_unlinked = pd.factorize(rows.item_hash)[0], rows.root == NO_RING
    support, peer_count = _count_equal(item, rows.rating, is_unlinked), np.bincount(item, is_unlinked)[item]
    modal_support = pd.Series(support).groupby(item).transform("max").to_numpy()
    key = (
        2 * item.astype(np.int64) + rows.is_control
    ) << 32 | rows.root  # a paired design has two rows per item
    is_root = rows.root == rows.global_index
    own = np.flatnonzero(~is_unlinked & ~is_root)
    root = Lookup(key[is_root], np.flatnonzero(is_root)).get(key[own], -1)
    own, root = own[root >= 0], root[root >= 0]
    is_match, is_control = rows.rating[own] == rows.rating[root], rows.is_control[root]
    deviates = is_control & (support < modal_support)[root]
    is_trial = deviates & ~rows.is_habitual[root]
    columns = [
        is_match,
        deviates,
        is_control * ((peer_count - modal_support) / np.maximum(peer_count, 1))[root],
        is_trial,
        is_trial & is_match,
        is_trial * ((support + 1) / (peer_count + 2))[root],  # Laplace's estimate of a match by chance
        is_trial * peer_count[root],
        is_trial * (1 + np.bincount(root)[root]),
    ]
    account, accounts = pd.factorize(rows.global_index[own])
    sums = Groups(account, len(accounts)).sum(np.column_stack(columns))
    bits = np.packbits(np.eye(_BITMAP_SIZE, dtype=bool), axis=1).view(np.int64)
    item_bitmap = _merge_bitmaps(item[is_unlinked], bits[rows.bit[is_unlinked]], item.max(initial=-1) + 1)
    bitmap = _merge_bitmaps(account, item_bitmap[item[own]], len(accounts))
    return partition.shuffle(_Evidence(accounts, sums, bitmap), accounts)


def _merge_bitmaps(group: np.ndarray, bitmaps: np.ndarray, group_count: int) -> np.ndarray:
    merged = np.zeros((group_count, bitmaps.shape[1]), np.int64)
    np.bitwise_or.at(merged, group, bitmaps)
    return merged


def _confirm_members(
    evaluator_count: int,
    metadata: EvaluatorMetadata,
    profiles: Profiles,
    labels: _Labels,
    evidence: _Evidence,
    partition: Partition,
) -> tuple[_Labels, ShuffleOutput[RingMembers]]:
    accounts = Groups(np.searchsorted(labels.global_index, evidence.global_index), len(labels.root))
    matches, deviations, peer_deviations, trials, successes, chance, peers, sizes = accounts.sum(
        evidence.sums
    ).T
    trials = np.maximum(trials, 1)
    p_value = special.bdtrc(successes - 1, trials.astype(int), chance / trials)
    # An account could have matched any other rater of its items.
    pair_count = evaluator_count * np.maximum(peers / trials, 1)
    bitmap = _merge_bitmaps(accounts.codes, evidence.rater_bitmap, accounts.size)
    empty_share = 1 - np.bitwise_count(bitmap.view(np.uint64)).sum(1) / _BITMAP_SIZE
    size, unlinked_count = sizes / trials, -_BITMAP_SIZE * special.xlogy(1, empty_share)
    is_member = (
        (matches >= _MIN_MATCH_SHARE * metadata.n[partition.to_local_index(labels.global_index)])
        & (successes >= _MIN_MATCH_SHARE * trials)
        & (size <= _MAX_RING_SHARE * (size + unlinked_count))
        & (p_value * pair_count <= _FAMILY_ERROR_RATE)
        & (2 * deviations >= peer_deviations)  # experts deviate only where the mode is wrong, which is rarer
    )
    labels = labels.take(np.flatnonzero(is_member))
    ids = profiles.id.take(partition.to_local_index(labels.global_index))
    return labels, partition.shuffle(RingMembers(labels.root, labels.root_id, ids), labels.root)


def _assign_rings(
    metadata: EvaluatorMetadata, confirmed: _Labels, members: RingMembers, partition: Partition
) -> Rings:
    row = np.full(len(metadata.n), -1)
    local_index = partition.to_local_index(np.r_[confirmed.global_index, members.root])
    row[local_index] = np.arange(len(local_index))
    root_id = pa.concat_arrays([confirmed.root_id, members.root_id]).take(pa.array(row, mask=row < 0))
    return Rings(np.r_[confirmed.root, members.root, NO_RING][row].astype(np.int32), root_id)
