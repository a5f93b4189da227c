"""Per-partition aggregates, and the dataset statistics that they combine into."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pandas as pd

from hcf_spark.dataset.partitions import (
    Covariates,
    EvaluatorMetadata,
    EvaluatorPartition,
    ItemPartition,
    OriginalRatings,
    Profiles,
)
from hcf_spark.dataset.repeated_pairs import DistinctPairs
from hcf_spark.stats.descriptive import describe_histogram, describe_moments, summarize_values
from hcf_spark.stats.ragged import Groups
from hcf_spark.stats.records import Record
from hcf_spark.stats.sketch import compute_min_hashes, encode_sketch
from hcf_spark.stats.status import STATUSES, TESTED
from hcf_spark.stats.time_span import find_time_span, summarize_days
from hcf_spark.stats.traits import unpack_traits, varies_within_items
from hcf_spark.summary import Spread

MIN_RATING_COUNT = 10  # ratings needed for an evaluator to inform the factors and priors
_RATING_SAMPLE = 200_000


class EvaluatorAggregates(Record):
    activity: np.ndarray  # histogram: rating counts, with frequencies in `evaluators`
    evaluators: np.ndarray
    sampled_ratings: np.ndarray
    sampled_items: np.ndarray
    sampled_times: np.ndarray
    days: np.ndarray  # see stats.time_span.summarize_days
    # A row per partition
    moments: np.ndarray  # see stats.descriptive.summarize_values
    sketch: np.ndarray
    repeated: np.ndarray
    conflicting: np.ndarray
    trait_values: np.ndarray  # see DistinctPairs.count_trait_values
    copied: np.ndarray
    statuses: np.ndarray  # by trait and status
    evaluator_counts: np.ndarray  # the fields of EvaluatorCounts


class ItemAggregates(Record):
    popularity: np.ndarray  # histogram: rating counts, with frequencies in `items`
    items: np.ndarray
    salted_hash: np.ndarray  # items that may span partitions, and their rating counts in this one
    salted_ratings: np.ndarray
    # A row per partition
    controls: np.ndarray  # ratings that are control for every trait
    traits: np.ndarray  # per trait: the `sums` of _build_trait_statistics


@dataclass(frozen=True)
class EvaluatorCounts:
    """Numbers of evaluators."""

    testable: int
    modeled: int  # given item factors
    informative: int  # modeled, with at least MIN_RATING_COUNT ratings
    references: int
    grouped: int
    modeled_ratings: int


@dataclass(frozen=True)
class TraitStatistics:
    name: str
    treated: int
    both_ways_share: float  # treated ratings whose item also has control ratings
    mixed_items: int
    pair_level: bool
    imbalance_variance: (
        float  # of the treated-control gap in an item effect of unit variance, over all ratings
    )


@dataclass(frozen=True)
class DatasetStatistics:
    variables: dict[str, Spread]
    sampled_ratings: np.ndarray
    time_span: tuple[datetime, datetime] | None
    stray_dates: int
    time_quantiles: np.ndarray | None
    sketch: str
    control_count: int
    traits: tuple[TraitStatistics, ...]
    evaluator_counts: EvaluatorCounts

    @property
    def rating_count(self) -> int:
        return self.variables["rating"].count

    @property
    def evaluator_count(self) -> int:
        return self.variables["ratings per evaluator"].count

    @property
    def item_count(self) -> int:
        return self.variables["ratings per item"].count


def aggregate_evaluators(
    ratings: EvaluatorPartition,
    metadata: EvaluatorMetadata,
    profiles: Profiles,
    original: OriginalRatings,
    covariates: Covariates,
    pairs: DistinctPairs,
    hashes: np.ndarray,
    copied: int,
    partition_count: int,
) -> EvaluatorAggregates:
    rating, n, time = original.rating, metadata.n, np.empty(0) if covariates.time is None else covariates.time
    masks = (
        (metadata.status == TESTED).any(1),
        True,
        n >= MIN_RATING_COUNT,
        metadata.reference,
        metadata.grouped,
    )
    hashes = pd.util.hash_array(hashes ^ profiles.hash[ratings.evaluator].view(np.uint64))
    # Two-stage sample with equal inclusion probabilities: several ratings per item give within-item variance.
    by_item = Groups(original.item, len(original.item_hash))
    item_probability = np.minimum(
        _RATING_SAMPLE / partition_count / max(len(rating), 1) * np.maximum(by_item.counts / 4, 1), 1
    )
    is_sampled = pd.util.hash_array(original.item_hash) / 2.0**64 < item_probability
    row_probability = _RATING_SAMPLE / partition_count / max(len(rating), 1) / item_probability
    sampled_rows = np.flatnonzero(
        is_sampled[original.item] & (hashes / 2.0**64 < row_probability[original.item])
    )
    per_partition = {
        "moments": summarize_values(rating),
        "sketch": compute_min_hashes(hashes),
        "repeated": pairs.repeated,
        "conflicting": pairs.conflicting,
        "trait_values": pairs.count_trait_values(metadata.status.shape[1]),
        "copied": copied,
        "statuses": [np.bincount(status, minlength=len(STATUSES)) for status in metadata.status.T],
        "evaluator_counts": [np.sum(ratings.is_modeled & mask) for mask in masks]
        + [n[ratings.is_modeled].sum()],
    }
    return EvaluatorAggregates(
        *np.unique(n[n > 0], return_counts=True),
        rating[sampled_rows],
        original.item_hash[original.item[sampled_rows]],
        time[:: 1 + len(time) * partition_count // _RATING_SAMPLE],
        summarize_days(time),
        **{name: np.array([value]) for name, value in per_partition.items()},
    )


def hash_ratings(original: OriginalRatings) -> np.ndarray:
    """Return a hash of each (item, rating) pair."""
    return pd.util.hash_array(
        pd.util.hash_array(original.rating) ^ original.item_hash[original.item].view(np.uint64)
    )


def aggregate_items(
    ratings: ItemPartition, traits: int, hashes: np.ndarray, may_be_salted: np.ndarray
) -> ItemAggregates:
    counts, treated = ratings.items.counts, ratings.items.sum(unpack_traits(ratings.traits, traits))
    mixed = (treated > 0) & (treated < counts[:, None])
    shared = counts[:, None] > 1
    within = treated * (counts[:, None] - treated) / np.maximum(counts[:, None] - 1, 1)
    sums = [values.sum(0) for values in (treated, treated * mixed, mixed, within, treated * shared)]
    sums.append(np.full(traits, counts[counts > 1].sum()))
    control = counts[:, None] - treated
    sums += [values.sum(0) for values in (control, treated**2, treated * control, control**2)]
    popularity, items = np.unique(counts[~may_be_salted], return_counts=True)
    controls = np.array([np.sum(ratings.traits == 0)])
    return ItemAggregates(
        popularity, items, hashes[may_be_salted], counts[may_be_salted], controls, np.column_stack(sums)[None]
    )


def combine_aggregates(
    by_evaluator: EvaluatorAggregates, by_item: ItemAggregates, traits: tuple[str, ...], trait_level: str
) -> DatasetStatistics:
    salted = pd.Series(by_item.salted_ratings).groupby(by_item.salted_hash).sum().to_numpy()
    variables = {
        "rating": describe_moments(by_evaluator.moments, by_evaluator.sampled_ratings),
        "ratings per evaluator": describe_histogram(by_evaluator.activity, by_evaluator.evaluators),
        "ratings per item": describe_histogram(
            np.r_[by_item.popularity, salted], np.r_[by_item.items, np.ones_like(salted)]
        ),
    }
    first, last, stray_dates = find_time_span(by_evaluator.days)
    times = by_evaluator.sampled_times.clip(first, last)
    return DatasetStatistics(
        variables,
        by_evaluator.sampled_ratings,
        (datetime.fromtimestamp(first, UTC), datetime.fromtimestamp(last, UTC)) if first <= last else None,
        stray_dates,
        np.unique(np.quantile(times, np.linspace(0, 1, 21))) if first < last else None,
        encode_sketch(by_evaluator.sketch.min(0)),
        int(by_item.controls.sum()),
        tuple(
            _build_trait_statistics(name, trait_level, sums)
            for name, sums in zip(traits, by_item.traits.sum(0), strict=True)
        ),
        EvaluatorCounts(*map(int, by_evaluator.evaluator_counts.sum(0))),
    )


def _build_trait_statistics(name: str, level: str, sums: np.ndarray) -> TraitStatistics:
    """Classify a trait as pair-level if it varies within items, unless `level` is given."""
    treated, both_ways, mixed, within, shared_treated, shared, control, *products = sums
    varies_within = varies_within_items(within, shared_treated, shared)
    pair_level = bool(varies_within) if level == "auto" else level == "pair"
    # Σ over items of (share of the treated ratings − share of the control ratings)².
    per_treated, per_control = 1 / max(treated, 1), 1 / max(control, 1)
    imbalance = np.dot(products, [per_treated**2, -2 * per_treated * per_control, per_control**2])
    return TraitStatistics(
        name, int(treated), float(both_ways * per_treated), int(mixed), pair_level, max(float(imbalance), 0.0)
    )
