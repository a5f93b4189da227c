"""The kernel that builds an evaluator partition from preprocessed rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hcf_spark.dataset.copies import Copies, Fingerprints, compute_fingerprints
from hcf_spark.dataset.design import Design
from hcf_spark.dataset.group_membership import GroupAmbiguity, assign_groups
from hcf_spark.dataset.partitions import (
    Covariates,
    EvaluatorMetadata,
    EvaluatorPartition,
    Links,
    OriginalRatings,
    Profiles,
)
from hcf_spark.dataset.repeated_pairs import DistinctPairs, find_distinct_pairs
from hcf_spark.dataset.scale import Scale
from hcf_spark.dataset.statistics import (
    MIN_RATING_COUNT,
    EvaluatorAggregates,
    aggregate_evaluators,
    hash_ratings,
)
from hcf_spark.engine.interface import Partition, ShuffleOutput
from hcf_spark.schema import Status
from hcf_spark.stats.controls import encode_controls
from hcf_spark.stats.ragged import Groups, label_components
from hcf_spark.stats.records import Record, Text
from hcf_spark.stats.status import MIN_OVERLAP, STATUS_CODES, TESTED, assign_initial_status, demote_status
from hcf_spark.stats.traits import TraitRegression, expand_intercepts


@dataclass(frozen=True)
class PackingPlan:
    traits: int
    folds: int
    min_counts: tuple[int, int, int]  # treated, control and total ratings
    control_levels: tuple[int, ...]
    max_raters: int  # of one item in one partition
    scale: Scale
    design: Design


class ItemMessage(Record):
    item_hash: np.ndarray
    traits: np.ndarray
    y: np.ndarray
    rater_global_index: np.ndarray
    fold: np.ndarray
    is_modeled: np.ndarray


def pack_evaluators(
    plan: PackingPlan, rows: pa.Table, partition: Partition, copies: Copies | None = None
) -> tuple[
    EvaluatorPartition,
    EvaluatorMetadata,
    Profiles,
    Covariates,
    OriginalRatings,
    Links,
    ShuffleOutput[ItemMessage],
    ShuffleOutput[Fingerprints],
    EvaluatorAggregates,
    GroupAmbiguity,
]:
    ids, id_hash, copy_of, row_evaluator = _index_evaluators(rows["evaluator"], copies, partition)
    if not plan.design.has_items:
        rows = _number_items(rows, row_evaluator, id_hash)
    usable, is_copy = _read_column(rows, "set_aside") < 0, np.asarray(copy_of.is_valid())[row_evaluator]
    order, item, destination, pairs = _sort_pairs(
        plan, rows, np.flatnonzero(usable & ~is_copy), row_evaluator, id_hash, partition.count
    )
    first, item, destination = order[pairs.first], item[pairs.first], destination[pairs.first]
    evaluator = row_evaluator[first]
    weight = _read_optional(rows, "weight", order)
    original = _build_original_ratings(
        rows, first, item, pairs.mean(_read_column(rows, "rating")[order], weight)
    )
    covariates = _build_covariates(plan, rows, order, pairs, weight)
    traits = _read_column(rows, "traits")[first].astype(np.min_scalar_type(2**plan.traits - 1))

    regression = TraitRegression(Groups(evaluator, len(ids)), traits, plan.traits)
    group, ambiguity = assign_groups(
        _read_text(rows["group"]) if "group" in rows.column_names else None, row_evaluator, ids
    )
    profiles = Profiles(
        ids,
        id_hash,
        *_estimate_naive_gaps(regression.evaluators, regression.treated, original.rating),
        group,
        copy_of,
    )
    metadata = _build_metadata(plan, rows, row_evaluator, regression, original.rating, profiles, covariates)
    y = plan.scale.transform(original.rating)
    intercepts, is_modeled = regression.fit_intercepts(y), _build_modeled_mask(metadata, profiles)
    y = (y - expand_intercepts(intercepts, evaluator, traits)).astype(np.float32)
    is_rater = np.diff(destination * len(ids) + evaluator, prepend=-1) != 0
    ratings = EvaluatorPartition(
        evaluator,
        traits,
        y,
        intercepts,
        is_modeled,
        evaluator[is_rater],
        partition.find_bounds(destination[is_rater]),
    )

    links = Links(
        label_components(evaluator, item, len(ids))[ratings.rater], ratings.rater_bounds, ratings.rater
    )
    fold = assign_folds(id_hash, plan.folds)
    hashes = hash_ratings(original)
    message = ItemMessage(
        original.item_hash[original.item],
        traits,
        y,
        partition.to_global_index(evaluator),
        fold[evaluator],
        is_modeled[evaluator],
    )
    to_items = ShuffleOutput(message, partition.find_bounds(destination))
    fingerprints = compute_fingerprints(ids, metadata.n, evaluator, hashes, partition)
    aggregates = aggregate_evaluators(
        ratings,
        metadata,
        profiles,
        original,
        covariates,
        pairs,
        hashes,
        np.sum(usable & is_copy),
        partition.count,
    )
    return (
        ratings,
        metadata,
        profiles,
        covariates,
        original,
        links,
        to_items,
        fingerprints,
        aggregates,
        ambiguity,
    )


def assign_folds(id_hash: np.ndarray, folds: int) -> np.ndarray:
    return ((id_hash >> 20) % folds).astype(np.int8)


def hash_text(text: Text) -> np.ndarray:
    return (pd.util.hash_array(text.to_numpy(zero_copy_only=False), categorize=False) >> 1).astype(np.int64)


def _read_column(rows: pa.Table, name: str) -> np.ndarray:
    column = rows[name]
    return column.fill_null(pa.scalar(0).cast(column.type)).to_numpy()


def _read_optional(rows: pa.Table, name: str, row_indices: np.ndarray) -> np.ndarray | None:
    return _read_column(rows, name)[row_indices] if name in rows.column_names else None


def _read_text(column: pa.ChunkedArray) -> Text:
    return column.cast(pa.large_string()).combine_chunks()


def _index_evaluators(
    text: pa.ChunkedArray, copies: Copies | None, partition: Partition
) -> tuple[Text, np.ndarray, Text, np.ndarray]:
    """Return the distinct ids in hash order, their hashes, `copy_of`, and each row's local evaluator index.

    Copies sort last, so that they do not change the other evaluators' indices.
    """
    encoded = _read_text(text).dictionary_encode()
    id_hash = hash_text(encoded.dictionary)
    copy_of = pa.nulls(len(encoded.dictionary), encoded.dictionary.type)
    order = np.argsort(id_hash)
    if copies:
        row = np.full(len(order), -1)
        row[order[partition.to_local_index(copies.global_index)]] = np.arange(len(copies.global_index))
        order, copy_of = np.lexsort([id_hash, row >= 0]), copies.original.take(pa.array(row, mask=row < 0))
    local_index = np.argsort(order).astype(np.int32)[encoded.indices.to_numpy()]
    return encoded.dictionary.take(order), id_hash[order], copy_of.take(order), local_index


def _read_sort_keys(rows: pa.Table, major_keys: list[str]) -> list[np.ndarray]:
    """Return the `np.lexsort` keys that order rows by `major_keys`, and then by all their other values."""
    prefixes = "rating", "control_", "weight", "owner_", "time"
    names = [name for name in rows.column_names if name.startswith(prefixes)]
    return [_read_column(rows, name) for name in names + major_keys if name in rows.column_names]


def _number_items(rows: pa.Table, evaluator: np.ndarray, id_hash: np.ndarray) -> pa.Table:
    """Give each row an item of its own, `<evaluator>#<number>`, independently of the input order."""
    order = np.lexsort([*_read_sort_keys(rows, ["traits", "stratum_hash", "set_aside"]), evaluator])
    number = np.empty(len(order), np.int64)
    number[order] = np.arange(1, len(order) + 1) - np.searchsorted(evaluator[order], evaluator[order])
    ids = pc.binary_join_element_wise(
        rows["evaluator"].cast(pa.string()), pa.array(number).cast(pa.string()), "#"
    )
    hashes = pd.util.hash_array(id_hash[evaluator] ^ number).view(np.int64)
    return (
        rows.drop_columns(["item", "item_hash"])
        .append_column("item", ids)
        .append_column("item_hash", [hashes])
    )


def _sort_pairs(
    plan: PackingPlan,
    rows: pa.Table,
    usable: np.ndarray,
    evaluator: np.ndarray,
    id_hash: np.ndarray,
    partition_count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, DistinctPairs]:
    """Sort usable rows by item partition, evaluator and item, independently of the input order.

    Ratings of one pair are not repeats if they differ in stratum or, in a paired design, in their traits.
    """
    item, hashes = pd.factorize(_read_column(rows, "item_hash")[usable], sort=True)
    # An item with over `max_raters` raters is salted across partitions, each of which fits it separately.
    salt_count = -(-np.bincount(item, minlength=len(hashes)) * partition_count // plan.max_raters)
    destination = (
        hashes[item] % partition_count + id_hash[evaluator[usable]] % salt_count[item]
    ) % partition_count
    pair = (destination * len(id_hash) + evaluator[usable]) * len(hashes) + item
    order = np.argsort(pair)
    is_new_pair = np.diff(pair[order], prepend=-1) != 0
    if not is_new_pair.all():  # repeated pairs: break their ties too
        keys = ["traits"] * plan.design.paired + ["stratum_hash"] * plan.design.has_strata
        order = np.lexsort([*(column[usable] for column in _read_sort_keys(rows, keys)), pair])
        for name in keys:
            is_new_pair[1:] |= np.diff(_read_column(rows, name)[usable[order]]) != 0
    pairs = find_distinct_pairs(is_new_pair, _read_column(rows, "traits")[usable[order]])
    return usable[order], item[order], destination[order], pairs


def _estimate_naive_gaps(
    evaluators: Groups, treated: np.ndarray, rating: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return, per trait, the treated count, the difference of means, and Welch's standard error and dof."""
    by_trait = []
    for column in treated.T:
        cells = Groups(2 * evaluators.codes + column, 2 * evaluators.size)
        mean = cells.mean(rating)
        variance = cells.mean(cells.demean(rating) ** 2) / np.maximum(cells.counts - 1, 1)
        total = variance[1::2] + variance[::2]
        denominator = (variance**2 / np.maximum(cells.counts - 1, 1)).reshape(-1, 2).sum(1)
        dof = np.divide(
            total**2, denominator, out=np.maximum(evaluators.counts - 2.0, 1), where=denominator > 0
        )
        by_trait.append((cells.counts[1::2], mean[1::2] - mean[::2], np.sqrt(total), dof))
    count, gap, se, dof = map(np.column_stack, zip(*by_trait, strict=True))
    return count.astype(np.int32), gap, se, dof


def _build_metadata(
    plan: PackingPlan,
    rows: pa.Table,
    row_evaluator: np.ndarray,
    regression: TraitRegression,
    rating: np.ndarray,
    profiles: Profiles,
    covariates: Covariates,
) -> EvaluatorMetadata:
    evaluators = regression.evaluators
    any_rating, reference = np.zeros(evaluators.size), np.zeros(evaluators.size, bool)
    any_rating[evaluators.codes] = rating
    varies = evaluators.sum(rating != any_rating[evaluators.codes]) > 0
    if "reference" in rows.column_names:
        reference[row_evaluator] = _read_column(rows, "reference")
    status = assign_initial_status(
        evaluators.counts[:, None], profiles.n_treated, varies[:, None], plan.min_counts
    )
    status = demote_status(status, regression.compute_tolerance() < MIN_OVERLAP, Status.INSEPARABLE)
    if plan.design.stratified:  # only a stratum with both trait values contributes to the estimate
        strata = covariates.group_strata(evaluators)
        share = strata.mean(regression.treated)[strata.codes]
        treated, control = (
            evaluators.sum(mask)
            for mask in (regression.treated & (share < 1), ~regression.treated & (share > 0))
        )
        status = demote_status(
            status, (treated < plan.min_counts[0]) | (control < plan.min_counts[1]), Status.NO_OVERLAP
        )
    status[np.asarray(profiles.copy_of.is_valid())] = STATUS_CODES[Status.COPY]
    return EvaluatorMetadata(
        evaluators.counts.astype(np.int32),
        status,
        reference,
        np.asarray(profiles.group.is_valid()),
        assign_folds(profiles.hash << 8, 2),
        is_peer=np.ones(evaluators.size, bool),
    )


def _build_modeled_mask(metadata: EvaluatorMetadata, profiles: Profiles) -> np.ndarray:
    """Return True for evaluators who need item factors: testable, informative, reference or grouped ones."""
    has_gap = ((profiles.n_treated > 0) & (profiles.n_treated < metadata.n[:, None])).any(1)
    return has_gap & (
        (metadata.status == TESTED).any(1)
        | (metadata.n >= MIN_RATING_COUNT)
        | metadata.reference
        | metadata.grouped
    )


def _build_covariates(
    plan: PackingPlan, rows: pa.Table, order: np.ndarray, pairs: DistinctPairs, weight: np.ndarray | None
) -> Covariates:
    controls, first = np.empty((len(order), len(plan.control_levels)), np.float32), order[pairs.first]
    for index in range(len(plan.control_levels)):
        controls[:, index] = _read_column(rows, f"control_{index}")[order]
    mean_controls = None
    if pairs.repeated and plan.control_levels:
        mean_controls = pairs.mean(encode_controls(controls, plan.control_levels), weight).astype(np.float32)
    stratum_column = "item_hash" if plan.design.paired and not plan.design.has_strata else "stratum_hash"
    return Covariates(
        controls[pairs.first],
        owner=_read_optional(rows, "owner_hash", first),
        time=_read_optional(rows, "time", first),
        stratum=_read_optional(rows, stratum_column, first),
        weight=None if weight is None else pairs.sum(weight),
        mean_controls=mean_controls,
    )


def _build_original_ratings(
    rows: pa.Table, first: np.ndarray, item: np.ndarray, rating: np.ndarray
) -> OriginalRatings:
    item, distinct_items = pd.factorize(item)
    example = np.empty(len(distinct_items), np.intp)
    example[item] = first
    owner = _read_text(rows["owner"]).take(first) if "owner" in rows.column_names else None
    return OriginalRatings(
        rating,
        item.astype(np.int32),
        _read_text(rows["item"]).take(example),
        _read_column(rows, "item_hash")[example],
        owner,
        _read_text(rows["item_label"]).take(example) if "item_label" in rows.column_names else None,
    )
