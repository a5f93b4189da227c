"""Each item's and owner's mean rating and rank, as observed and with the raters' bias removed.

Every evaluator's posterior mean bias is removed, flagged or not. Evaluators without an estimate get the prior mean.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.by_evaluator import hash_text
from hcf_spark.dataset.markets import MarketAssignment, Markets
from hcf_spark.dataset.partitions import EvaluatorMetadata, EvaluatorPartition, OriginalRatings
from hcf_spark.dataset.scale import Scale
from hcf_spark.engine.interface import Partition, PartitionedDataset, ShuffleOutput
from hcf_spark.engine.table import ResultTable
from hcf_spark.methods.estimates import Thetas
from hcf_spark.results.effects import Decisions, Inference, get_trait_names
from hcf_spark.results.ranks import RankRequest, RankResponse, extract_ranks, partition_by_range, rank_range
from hcf_spark.schema import IMPACT, OWNER_IMPACT
from hcf_spark.stats.inference import compute_interval
from hcf_spark.stats.ragged import Groups
from hcf_spark.stats.records import Record, Text
from hcf_spark.stats.traits import is_treated
from hcf_spark.summary import Interval

_DECIMALS = 9  # rounding, so that ties do not depend on summation order


@dataclass(frozen=True)
class _BiasPrior:
    """Moments of one trait's prior distribution of bias, on the model scale."""

    mean: float
    variance: float
    mean_error: float  # which all evaluators' estimates share
    undecided: tuple[int, ...] | None  # markets; None for all


@dataclass(frozen=True)
class _RatingScale:
    scale: Scale
    minimum: float
    maximum: float
    step: float  # between neighbouring ratings


class _Sums(Record):
    """Over the ratings of an item or owner."""

    id: Text
    hash: np.ndarray
    n: np.ndarray
    total: np.ndarray
    by_trait: np.ndarray  # (rows, traits, 3): treated ratings, the shift, and the variance of its own part
    label: Text | None = None  # of an item


class _Totals(Record):
    by_trait: np.ndarray  # of the treated ratings whose shift is known


def build_impact_tables(
    dataset: RatingDataset, markets: Markets, inference: Inference, has_owners: bool
) -> tuple[dict[str, ResultTable], list[Interval | None]]:
    """Return the impact tables and, per trait, the mean effect of bias on a treated rating."""
    engine, spread, tables = dataset.engine, dataset.statistics.variables["rating"], {}
    # Where no item has a second rater, a row per item would only repeat every rating.
    has_shared_items = dataset.statistics.variables["ratings per item"].max > 1
    outputs = [("owner_impact", OWNER_IMPACT)] * has_owners + [("impact", IMPACT)] * has_shared_items
    if not outputs:
        return {}, [None] * len(inference.estimates)
    gaps = np.diff(np.unique(dataset.statistics.sampled_ratings))
    bounds = _RatingScale(dataset.scale, spread.min, spread.max, float(np.median(gaps)) if len(gaps) else 0.0)
    imputed_share = 1 - dataset.statistics.evaluator_counts.modeled_ratings / spread.count
    biases = [_summarize_prior(inference, trait, imputed_share) for trait in range(len(inference.estimates))]
    shared = np.array([bias.mean_error for bias in biases]) * dataset.scale.compute_unit(
        np.array(spread.mean), np.zeros(1)
    )
    inputs: dict[str, PartitionedDataset] = {
        "ratings": dataset.evaluators,
        "original": dataset.original_ratings,
        "metadata": dataset.metadata,
    }
    inputs |= {"assignment": markets.assignment, "thetas": inference.thetas, "decisions": inference.decisions}
    for name, fields in outputs:
        id_column = fields[0].name
        parts = engine.map_partitions(partial(_sum_shifts, id_column, bounds, biases), **inputs)
        sums, requests, totals = engine.materialize_all(partial(_merge_sums, bounds), sums=parts)
        columns = partial(_build_columns, id_column, get_trait_names(dataset), shared)
        tables[name] = engine.create_table(
            fields, columns, sums=sums, response=engine.map_partitions(rank_range, requests=requests)
        )
    costs = [
        compute_interval(-shift / treated, float(np.sqrt(variance / treated**2 + error**2)))
        if treated
        else None
        for (treated, shift, variance), error in zip(
            engine.collect(totals).by_trait.sum(0).tolist(), shared, strict=True
        )
    ]
    return tables, costs


def _summarize_prior(inference: Inference, trait: int, imputed_share: float) -> _BiasPrior:
    """`imputed_share` of the ratings come from evaluators without an estimate, who get the prior's mean."""
    estimate = inference.estimates[trait]
    prior = inference.models[trait].prior
    sample = inference.samples[trait]
    if prior is None or (estimate.zero == "undecided" and not estimate.markets):
        return _BiasPrior(0.0, 0.0, 0.0, None)
    mean, theta = float(prior.weights @ prior.means), sample.theta / sample.unit
    variance = float(prior.weights @ (prior.means**2 + prior.variances)) - mean**2
    undecided = tuple(k for k, market in enumerate(estimate.markets) if market.zero == "undecided")
    # Which evaluators are biased is sampling error only for the imputed: the others have their own estimates.
    sampling_variance = (np.mean((sample.se / sample.unit) ** 2) + imputed_share**2 * variance) / len(theta)
    return _BiasPrior(mean, variance, float(np.sqrt(estimate.shared_variance + sampling_variance)), undecided)


def _sum_shifts(
    id_column: str,
    bounds: _RatingScale,
    biases: list[_BiasPrior],
    ratings: EvaluatorPartition,
    original: OriginalRatings,
    metadata: EvaluatorMetadata,
    assignment: MarketAssignment,
    thetas: Thetas,
    decisions: Decisions,
    partition: Partition,
) -> ShuffleOutput[_Sums]:
    if id_column == "item":
        ids = original.item_id
        hashes = original.item_hash
        codes = original.item
        pair = np.arange(len(original.item))
    else:
        assert original.owner is not None
        encoded = original.owner.dictionary_encode()
        ids, hashes = encoded.dictionary, hash_text(encoded.dictionary)
        codes = encoded.indices.fill_null(len(ids)).to_numpy()
        pair = pd.factorize(codes.astype(np.int64) * ratings.size + ratings.evaluator)[0]
    groups, pairs, by_trait = Groups(codes, len(ids) + 1), Groups(pair, len(pair)), []
    for trait, bias in enumerate(biases):
        theta, variance = np.full(ratings.size, bias.mean), np.full(ratings.size, bias.variance)
        rows = (thetas.trait == trait) & ~np.isnan(decisions.shrunk)
        theta[thetas.local_index[rows]] = decisions.shrunk[rows]
        variance[thetas.local_index[rows]] = decisions.shrunk_variance[rows]
        theta[metadata.reference] = variance[metadata.reference] = 0
        treated = is_treated(ratings.traits, trait)
        shift, sd, rounding = _compute_shifts(
            bounds, ratings.evaluators, treated, original.rating, theta, variance
        )
        shift[
            slice(None)
            if bias.undecided is None
            else np.isin(assignment.market, bias.undecided)[ratings.evaluator]
        ] = np.nan
        # An evaluator's error is perfectly correlated across their ratings of one owner.
        by_trait.append(groups.sum(np.column_stack([treated, shift, sd * pairs.sum(sd)[pair] + rounding])))
    sums = (
        groups.counts.astype(np.int32),
        groups.sum(original.rating),
        np.stack(by_trait, axis=1).astype(np.float32),
    )
    n, total, shifts = (values[:-1] for values in sums)
    label = original.item_label if id_column == "item" else None
    return partition.shuffle(_Sums(ids, hashes, n, total, shifts, label), hashes)


def _compute_shifts(
    bounds: _RatingScale,
    evaluators: Groups,
    treated: np.ndarray,
    rating: np.ndarray,
    theta: np.ndarray,
    variance: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each rating's shift, its standard deviation due to theta, and its variance due to rounding."""
    evaluator_index = evaluators.codes
    headroom = np.where(theta[evaluator_index] < 0, bounds.maximum - rating, rating - bounds.minimum)
    movable = treated & (headroom > 0)  # a negative bias cannot have lowered a maximum rating
    share = (
        movable
        * np.minimum(evaluators.sum(treated) / np.maximum(evaluators.sum(movable), 1), 4)[evaluator_index]
    )
    shift = np.clip(bounds.scale.compute_change(rating, -theta[evaluator_index] * share), -headroom, headroom)
    sd = (
        np.maximum(share, treated)
        * bounds.scale.compute_unit(rating, np.zeros(1))
        * np.sqrt(variance)[evaluator_index]
    )
    fraction = np.abs(shift) % bounds.step if bounds.step else 0 * shift
    return shift, sd, fraction * (bounds.step - fraction)


def _merge_sums(
    bounds: _RatingScale, sums: _Sums, partition: Partition
) -> tuple[_Sums, ShuffleOutput[RankRequest], _Totals]:
    hashes, first, codes = np.unique(sums.hash, return_index=True, return_inverse=True)
    groups = Groups(codes, len(hashes))
    by_trait = np.stack([groups.sum(values) for values in sums.by_trait.swapaxes(0, 1)], axis=1)
    merged = replace(sums.take(first), n=groups.sum(sums.n), total=groups.sum(sums.total), by_trait=by_trait)
    position = ((bounds.maximum - _compute_means(merged)) / (bounds.maximum - bounds.minimum)).round(
        _DECIMALS
    )
    totals = _Totals.single(by_trait=np.where(np.isnan(by_trait[..., 1:2]), 0, by_trait).sum(0))
    return merged, partition_by_range(position.clip(0, 1), partition), totals


def _compute_means(sums: _Sums) -> np.ndarray:
    """Return the observed mean, then the fair mean for each trait."""
    return (sums.total[:, None] + np.pad(sums.by_trait[..., 1], ((0, 0), (1, 0)))) / sums.n[:, None]


def _build_columns(
    id_column: str, traits: Text, shared: np.ndarray, sums: _Sums, response: RankResponse
) -> dict[str, Any]:
    means = _compute_means(sums)
    rank, (treated, shift, variance) = extract_ranks(means.shape, response), np.moveaxis(sums.by_trait, 2, 0)
    row, trait = np.divmod(np.arange(shift.size), len(traits))
    se = np.where(np.isnan(shift), np.nan, np.sqrt(variance + (treated * shared) ** 2) / sums.n[:, None])
    return {
        id_column: sums.id.take(row),
        "trait": traits.take(trait),
        "n": sums.n[row],
        "n_treated": treated.ravel(),
        "mean_rating": means[row, 0],
        "fair_mean": means[:, 1:].ravel(),
        "shift_se": se.ravel(),
        "rank": rank[row, 0],
        "fair_rank": rank[:, 1:].ravel(),
        **({} if sums.label is None else {"item_label": sums.label.take(row)}),
    }
