"""The overall gap: weighted least squares of the rating on traits and controls, with evaluator fixed effects.

It uses the ratings on their input scale and no fitted weights, so it is unbiased for skewed and rare outcomes. One pass
sums the normal equations, and a second sums the influence functions by cluster. The variance is multiway
cluster-robust: an inclusion-exclusion sum over the intersections of items (or owners), evaluators and strata.
"""

from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.design import Design
from hcf_spark.dataset.partitions import Covariates, EvaluatorPartition, OriginalRatings
from hcf_spark.dataset.scale import Scale
from hcf_spark.dataset.statistics import MIN_RATING_COUNT
from hcf_spark.engine.interface import Partition, PartitionedDataset, ShuffleOutput
from hcf_spark.stats.inference import compute_interval
from hcf_spark.stats.ragged import Groups
from hcf_spark.stats.records import Record
from hcf_spark.summary import Interval, Summary

ITEM, EVALUATOR, STRATUM = range(3)  # cluster dimensions; with `cluster`, owners replace items
MIN_CLUSTER_COUNT = 10  # fewer evaluators or strata are the population of interest, and not a sample
_FENCE_QUANTILE, _FENCE_FACTOR = 7 / 8, 4  # the fence withstands an eighth of miscoded deviations
_TOLERANCE = 1e-9  # share of a column's sum of squares that counts as rounding error
_HASH_MULTIPLIER = 6364136223846793005


@dataclass(frozen=True)
class OverallGap:
    """One trait's estimates. An interval is None if the design does not identify it."""

    gap: Interval | None
    relative_effect: Interval | None  # None unless the outcome is a rate
    control_rate: float | None  # likewise
    treated_weight: float  # observations behind the treated ratings
    off_scale_count: int  # evaluators left out


class _NormalEquations(Record):
    """One row per partition."""

    gram: np.ndarray  # of traits, controls and the rating, within evaluator and stratum
    squares: np.ndarray  # of the same columns before demeaning
    totals: np.ndarray  # per trait: treated weight, control weight, and weighted sum of control ratings
    off_scale_count: np.ndarray


class _ClusterSums(Record):
    term: np.ndarray  # index of the intersection of dimensions
    key: np.ndarray
    sums: np.ndarray  # each estimate's influence function, then each one's leverage


class _ClusterMoments(Record):
    moments: np.ndarray  # (partitions, terms, 4, estimates): see `_compute_moments`


@dataclass(frozen=True)
class _Model:
    control_levels: tuple[int, ...]
    scale: Scale
    median: float  # these two are on the model scale
    fence: float
    has_shared_items: bool
    terms: tuple[tuple[int, ...], ...]

    def build_design(
        self, ratings: EvaluatorPartition, original: OriginalRatings, covariates: Covariates
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """Return the columns, the same within evaluator and stratum, the weights, and the off-scale count.

        An evaluator is off the scale, with weight 0, if most of their deviations from the median exceed the fence.
        """
        deviation = np.abs(self.scale.transform(original.rating) - self.median)
        outside_count, deviating_count = (
            ratings.evaluators.sum(deviation > limit) for limit in (self.fence, 0)
        )
        is_off_scale = outside_count >= np.maximum(deviating_count / 2, MIN_RATING_COUNT)
        weight = np.where(
            is_off_scale[ratings.evaluator], 0.0, 1 if covariates.weight is None else covariates.weight
        )
        columns = np.column_stack(
            [ratings.regression.treated, covariates.encode_controls(self.control_levels), original.rating]
        )
        cells = covariates.group_strata(ratings.evaluators)
        means = cells.sum(columns * weight[:, None]) / np.maximum(cells.sum(weight), 1e-300)[:, None]
        return columns, columns - means[cells.codes], weight, int(is_off_scale.sum())


@dataclass(frozen=True)
class _Fit:
    residual_map: np.ndarray  # from the demeaned columns to the rating's residual
    influence_map: np.ndarray  # (columns, traits): to each trait's residual over its sum of squares
    gap: np.ndarray
    control_weight: np.ndarray
    control_rate: np.ndarray | None


def is_rate(dataset: RatingDataset, is_weighted: bool) -> bool:
    """Return whether the ratings are 0/1 decisions, shares, or event counts per observation."""
    rating = dataset.statistics.variables["rating"]
    return rating.min >= 0 and (rating.max <= 1 or rating.median == 0 or (is_weighted and rating.min == 0))


def estimate_overall_gaps(dataset: RatingDataset, is_rate_outcome: bool = False) -> list[OverallGap]:
    """Return each trait's gap, adjusted for the controls and the other traits."""
    engine, model, trait_count = dataset.engine, _plan_model(dataset), len(dataset.statistics.traits)
    inputs: dict[str, PartitionedDataset] = {
        "ratings": dataset.evaluators,
        "original": dataset.original_ratings,
        "covariates": dataset.covariates,
    }
    equations = engine.collect(engine.map_partitions(partial(_sum_normal_equations, model), **inputs))
    treated_weight, control_weight, control_sum = equations.totals.sum(0)
    control_rate = control_sum / np.maximum(control_weight, 1e-300)
    influence_map, residual_map = _solve_equations(
        equations.gram.sum(0), equations.squares.sum(0), trait_count
    )
    gap = -residual_map[:trait_count]
    has_ratio = is_rate_outcome and bool(control_rate.all())
    fit = _Fit(residual_map, influence_map, gap, control_weight, control_rate if has_ratio else None)

    sums, local = engine.materialize_all(partial(_sum_influence, model, fit), **inputs)
    shuffled = engine.map_partitions(partial(_merge_clusters, len(model.terms)), clusters=sums)
    moments = engine.collect(engine.union(local, shuffled)).moments.sum(0)
    estimates = np.r_[gap, gap / control_rate] if has_ratio else gap
    intervals = [
        _compute_multiway_interval(float(estimate), dict(zip(model.terms, moments[..., index], strict=True)))
        for index, estimate in enumerate(estimates)
    ]
    return [
        OverallGap(
            intervals[trait],
            intervals[trait_count + trait] if has_ratio else None,
            float(control_rate[trait]) if is_rate_outcome else None,
            float(treated_weight[trait]),
            int(equations.off_scale_count.sum()),
        )
        for trait in range(trait_count)
    ]


def add_overall_gap(summary: Summary, overall: OverallGap, design: Design) -> Summary:
    """Return one trait's `summary` with its overall gap, and the relative effect and count that follow from it."""
    gap, relative_effect = overall.gap, overall.relative_effect
    if design.has_known_zero:  # the gap is then the causal effect
        summary = replace(summary, shared_gap=gap, average_effect=gap)
    elif summary.trait_level == "item":
        summary = replace(summary, shared_gap=gap)
    else:  # `average_effect` compares ratings of the same items, so it is free of their quality
        gap = summary.average_effect
        relative_effect = _scale_interval(gap, 1 / overall.control_rate) if overall.control_rate else None
    return replace(
        summary,
        relative_effect=relative_effect,
        decisions_affected=None
        if overall.control_rate is None
        else _scale_interval(gap, overall.treated_weight),
        diagnostics=replace(summary.diagnostics, off_scale_evaluators=overall.off_scale_count),
    )


def _scale_interval(interval: Interval | None, factor: float) -> Interval | None:
    return interval and Interval(*(factor * value for value in astuple(interval)))


def _plan_model(dataset: RatingDataset) -> _Model:
    sample = dataset.scale.transform(dataset.statistics.sampled_ratings)
    median = float(np.median(sample))
    deviation = np.abs(sample[sample != median] - median)
    dimensions = (ITEM, EVALUATOR, STRATUM)[: 2 + dataset.design.has_strata]
    return _Model(
        dataset.control_levels,
        dataset.scale,
        median,
        _FENCE_FACTOR * float(np.quantile(deviation, _FENCE_QUANTILE)) if len(deviation) else np.inf,
        dataset.design.has_items and dataset.statistics.variables["ratings per item"].max > 1,
        tuple(term for size in dimensions for term in combinations(dimensions, size + 1)),
    )


def _sum_normal_equations(
    model: _Model, ratings: EvaluatorPartition, original: OriginalRatings, covariates: Covariates
) -> _NormalEquations:
    columns, demeaned, weight, off_scale_count = model.build_design(ratings, original, covariates)
    treated = ratings.regression.treated
    return _NormalEquations.single(
        gram=demeaned.T @ (demeaned * weight[:, None]),
        squares=weight @ columns**2,
        totals=[weight @ treated, weight @ ~treated, (weight * original.rating) @ ~treated],
        off_scale_count=off_scale_count,
    )


def _solve_equations(
    gram: np.ndarray, squares: np.ndarray, trait_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return `_Fit.influence_map`, which is zero for a trait that other columns determine, and `residual_map`."""
    norm = np.sqrt(np.where(squares > 0, squares, 1))[:-1]
    scaled = gram[:-1, :-1] / np.outer(norm, norm)
    values, vectors = np.linalg.eigh(scaled)
    values, vectors = values[values > _TOLERANCE], vectors[:, values > _TOLERANCE]
    inverse = (vectors / values) @ vectors.T / np.outer(norm, norm)
    is_identified = np.square(vectors[:trait_count]).sum(1) > 1 - 1e-6
    influence_map = np.pad(inverse[:, :trait_count] * is_identified, ((0, 1), (0, 0)))
    return influence_map, np.r_[-inverse @ gram[:-1, -1], 1]


def _sum_influence(
    model: _Model,
    fit: _Fit,
    ratings: EvaluatorPartition,
    original: OriginalRatings,
    covariates: Covariates,
    partition: Partition,
) -> tuple[ShuffleOutput[_ClusterSums], _ClusterMoments]:
    """Return the sums of clusters that span partitions, and the moments of those that do not."""
    _, demeaned, weight, _ = model.build_design(ratings, original, covariates)
    contrast = demeaned @ fit.influence_map
    influence = contrast * (weight * (demeaned @ fit.residual_map))[:, None]
    leverage = contrast**2 * weight[:, None] / np.maximum(fit.influence_map.diagonal(), 1e-300)
    if (rate := fit.control_rate) is not None:  # the delta method for gap / rate
        rate_share = ~ratings.regression.treated * weight[:, None] / fit.control_weight
        rate_influence = rate_share * (original.rating[:, None] - rate)
        influence = np.hstack([influence, (influence - fit.gap / rate * rate_influence) / rate])
        leverage = np.tile(leverage, 2)
    values = np.hstack([influence, leverage])

    has_owners = covariates.owner is not None
    item_key = covariates.owner if has_owners else original.item_hash[original.item]
    keys: list[Any] = [item_key, ratings.evaluator, covariates.stratum]
    moments = np.zeros((len(model.terms), 4, influence.shape[1]))
    parts = [_ClusterSums(np.empty(0, np.int8), np.empty(0, np.int64), values[:0])]
    for index, term in enumerate(model.terms):
        is_distinct_pair = EVALUATOR in term and covariates.stratum is None
        if ITEM in term and not has_owners and (is_distinct_pair or not model.has_shared_items):
            moments[index] = _compute_moments(values)  # each rating is a cluster
            continue
        key = np.zeros(len(values), np.int64)
        for dimension in term:
            key = key * _HASH_MULTIPLIER + keys[dimension]
        key, sums = _sum_by_key(key, values)
        if EVALUATOR in term:
            moments[index] = _compute_moments(sums)
        else:
            parts.append(_ClusterSums(np.full(len(key), index, np.int8), key, sums))
    clusters = _ClusterSums.join(parts)
    return partition.shuffle(clusters, clusters.key), _ClusterMoments.single(moments=moments)


def _sum_by_key(key: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    codes, distinct_keys = pd.factorize(key)
    return distinct_keys, Groups(codes, len(distinct_keys)).sum(values)


def _merge_clusters(term_count: int, clusters: _ClusterSums) -> _ClusterMoments:
    masks = (clusters.term == term for term in range(term_count))
    return _ClusterMoments.single(
        moments=[_compute_moments(_sum_by_key(clusters.key[rows], clusters.sums[rows])[1]) for rows in masks]
    )


def _compute_moments(sums: np.ndarray) -> np.ndarray:
    """Return sums over clusters: variance, squared leverage, whether the trait varies, and squared variance.

    Dividing by 1 − leverage is the small-sample correction: with G equal clusters it is the usual G / (G − 1).
    """
    influence, leverage = np.hsplit(sums, 2)
    variance = influence**2 / np.maximum(1 - leverage, _TOLERANCE)
    return np.sum([variance, leverage**2, leverage > _TOLERANCE**2, variance**2], axis=1)


def _compute_multiway_interval(
    estimate: float, moments: dict[tuple[int, ...], np.ndarray]
) -> Interval | None:
    """Return the interval, with Satterthwaite's degrees of freedom from each dimension's effective cluster count."""
    sampled = {ITEM} | {
        term[0] for term in moments if len(term) == 1 and moments[term][2] >= MIN_CLUSTER_COUNT
    }
    one_way, squared_leverage, _, squared_variance = np.array(
        [moments[dimension,] for dimension in sorted(sampled)]
    ).T
    if not squared_leverage.all() or squared_leverage[0] > 2 / 3:  # unidentified, or it rests on one item
        return None
    multiway = sum(
        -((-1) ** len(term)) * values[0] for term, values in moments.items() if sampled >= set(term)
    )
    variance = max(multiway, one_way.max(), 1e-150)  # the inclusion-exclusion sum can be negative
    # Few clusters may hold most of the leverage, or most of the variance. A normal influence has kurtosis 3.
    cluster_dof = np.minimum(1 / squared_leverage - 1, 3 * one_way**2 / (squared_variance + 1e-300)).clip(1)
    dof = 1 / np.sum(np.maximum(one_way / variance, _TOLERANCE) ** 2 / cluster_dof)
    return compute_interval(estimate, float(np.sqrt(variance)), max(dof, cluster_dof.min()))
