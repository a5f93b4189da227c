"""Step 4: the DML estimate of each evaluator's treated-control gap, run over the partitions."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.markets import NO_MARKET, MarketAssignment, Markets
from hcf_spark.dataset.partitions import Covariates, EvaluatorMetadata, EvaluatorPartition
from hcf_spark.dataset.scale import Scale
from hcf_spark.dataset.statistics import MIN_RATING_COUNT
from hcf_spark.engine.interface import PartitionedDataset
from hcf_spark.methods.calibrated.change_point import find_change_point
from hcf_spark.methods.calibrated.co_treated import add_co_treated_gaps
from hcf_spark.methods.calibrated.dml import (
    FitDiagnostics,
    Gaps,
    RatingSample,
    compute_precision,
    compute_slope_moments,
    estimate_gaps,
    fit_slope_prior,
)
from hcf_spark.methods.calibrated.item_factors import PRIOR_SAMPLE_SIZE, ItemFeatures
from hcf_spark.methods.calibrated.variance_components import (
    VarianceTerms,
    apply_variance_components,
    fit_variance_components,
)
from hcf_spark.methods.estimates import RatingWeights
from hcf_spark.stats.ridge import Moments, Prior
from hcf_spark.stats.status import MIN_OVERLAP
from hcf_spark.stats.traits import unpack_traits

MIN_POOLED_EVALUATORS = 200  # with fewer, pooled fits include low-count evaluators
DRIFT_DEGREE = 3
_MIN_MARKET_SAMPLE = 20
_VARIANCE_SAMPLE_SIZE = 50_000  # evaluators


@dataclass(frozen=True)
class RawGaps:
    trait: int
    gaps: PartitionedDataset[Gaps]
    diagnostics: PartitionedDataset[FitDiagnostics]
    weights: PartitionedDataset[RatingWeights]
    feature_cov: list[np.ndarray]  # within evaluator and trait value: of each listed market, and then of all


class _SampledMoments(Moments):
    market: np.ndarray


@dataclass(frozen=True)
class _ControlModel:
    scale: Scale
    levels: tuple[int, ...]
    time_quantiles: np.ndarray | None
    has_known_zero: bool

    @property
    def width(self) -> int:
        return (
            sum(max(levels, 1) for levels in self.levels) + (self.time_quantiles is not None) * DRIFT_DEGREE
        )

    def build_controls(self, covariates: Covariates) -> np.ndarray:
        """Return the observed controls and, with a time column, Legendre polynomials for intercept drift."""
        encoded = covariates.encode_controls(self.levels)
        if self.time_quantiles is None or covariates.time is None:
            return encoded
        scaled_time = np.interp(
            covariates.time, self.time_quantiles, np.linspace(-1, 1, len(self.time_quantiles))
        )
        return np.hstack([encoded, np.polynomial.legendre.legvander(scaled_time, DRIFT_DEGREE)[:, 1:]])


def estimate_raw_gaps(
    dataset: RatingDataset, markets: Markets, features: PartitionedDataset[ItemFeatures] | None
) -> list[RawGaps]:
    """Return the unadjusted gaps of each trait. `features` is None if the design needs no item factors."""
    engine, evaluator_counts, raw_gaps = dataset.engine, dataset.statistics.evaluator_counts, []
    inputs: dict[str, PartitionedDataset] = {
        "ratings": dataset.evaluators,
        "covariates": dataset.covariates,
    }
    inputs["assignment"] = markets.assignment
    if features:
        inputs["items"] = features
    model = _ControlModel(
        dataset.scale,
        dataset.control_levels,
        dataset.statistics.time_quantiles,
        dataset.design.has_known_zero,
    )
    min_count, population = (
        (MIN_RATING_COUNT, evaluator_counts.informative)
        if evaluator_counts.informative >= MIN_POOLED_EVALUATORS
        else (0, evaluator_counts.modeled)
    )
    sample = engine.sample(
        partial(_sample_slope_moments, model, min_count),
        population,
        PRIOR_SAMPLE_SIZE,
        **inputs,
        metadata=dataset.metadata,
    )
    prior = fit_slope_prior(sample, model.width)
    market_masks = [sample.market == market for market in range(markets.listed)]
    rows = [
        selection if selection.sum() >= _MIN_MARKET_SAMPLE else slice(None) for selection in market_masks
    ] + [slice(None)]
    feature_cov = [sample.gram[selection].sum(0) / max(sample.dof[selection].sum(), 1) for selection in rows]
    for trait, level in enumerate(markets.levels):
        gaps, diagnostics, weights, terms = engine.materialize_all(
            partial(_estimate_partition_gaps, model, trait, prior), **inputs
        )
        components = fit_variance_components(
            engine.sample(
                _sample_variance_terms, evaluator_counts.modeled, _VARIANCE_SAMPLE_SIZE, terms=terms
            )
        )
        gaps = engine.materialize(
            partial(apply_variance_components, components, model.has_known_zero), gaps=gaps, terms=terms
        )
        if features and not model.has_known_zero and (level.pair_level or level.exceptions):
            gaps = add_co_treated_gaps(dataset, trait, gaps, diagnostics)
        raw_gaps.append(RawGaps(trait, gaps, diagnostics, weights, feature_cov))
    return raw_gaps


def _build_sample(
    model: _ControlModel,
    trait: int,
    local_indices: np.ndarray,
    ratings: EvaluatorPartition,
    items: ItemFeatures | None,
    covariates: Covariates,
) -> RatingSample:
    """Return the ratings of the modeled evaluators at `local_indices`."""
    rows, evaluators = ratings.find_rows(local_indices)
    if items is None:  # an item intercept of zero
        items = ItemFeatures(np.zeros((len(rows), 1), np.float32), np.zeros(len(rows), np.float32))
    elif len(rows) < len(items.features):
        items = items.take(np.cumsum(ratings.is_modeled[ratings.evaluator])[rows] - 1)
    covariates = covariates.take(rows)
    treated = unpack_traits(ratings.traits[rows], ratings.intercepts.shape[1] - 1)
    return RatingSample(
        evaluators,
        treated[:, trait],
        ratings.restore_ratings()[rows],
        np.hstack([items.features, model.build_controls(covariates)], dtype=np.float32)
        if model.width
        else items.features,
        items.peer_intercept,
        model.width,
        covariates.owner,
        np.delete(treated, trait, axis=1) if treated.shape[1] > 1 else None,
        model.scale,
        None if covariates.stratum is None else covariates.group_strata(evaluators),
        compute_precision(evaluators, covariates.weight),
        model.has_known_zero,
    )


def _sample_variance_terms(terms: VarianceTerms, quota: int) -> VarianceTerms:
    return terms.take(slice(quota))


def _sample_slope_moments(
    model: _ControlModel,
    min_count: int,
    ratings: EvaluatorPartition,
    covariates: Covariates,
    assignment: MarketAssignment,
    metadata: EvaluatorMetadata,
    quota: int,
    items: ItemFeatures | None = None,
) -> _SampledMoments:
    local_indices = np.flatnonzero(
        ratings.is_modeled & metadata.is_peer & (ratings.evaluators.counts >= min_count)
    )[:quota]
    return _SampledMoments(
        **compute_slope_moments(_build_sample(model, 0, local_indices, ratings, items, covariates)).arrays(),
        market=assignment.market[local_indices],
    )


def _estimate_partition_gaps(
    model: _ControlModel,
    trait: int,
    prior: Prior,
    ratings: EvaluatorPartition,
    covariates: Covariates,
    assignment: MarketAssignment,
    items: ItemFeatures | None = None,
) -> tuple[Gaps, FitDiagnostics, RatingWeights, VarianceTerms]:
    has_gap = ratings.regression.varies[:, trait] & (
        ratings.regression.compute_tolerance()[:, trait] >= MIN_OVERLAP
    )
    local_indices = np.flatnonzero(ratings.is_modeled & (assignment.market != NO_MARKET) & has_gap)
    sample = _build_sample(model, trait, local_indices, ratings, items, covariates)
    gaps, fit, weights, terms = estimate_gaps(sample, prior, local_indices)
    if covariates.time is not None:
        time = covariates.time[ratings.find_rows(local_indices)[0]]
        noise, dof = gaps.noise, terms.noise_dof
        if sample.strata is not None:  # errors that are clustered by stratum vary more between periods too
            noise, dof = np.maximum(noise, terms.robust / gaps.unit_variance), terms.robust_dof
        change_p, changed_at = find_change_point(
            sample.cells, time, weights.error, noise, dof, sample.precision
        )
        fit = replace(fit, change_p=change_p, changed_at=changed_at)
    return replace(gaps, market=assignment.market[local_indices]), fit, weights, terms
