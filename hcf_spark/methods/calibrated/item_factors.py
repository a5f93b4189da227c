"""Step 3: cross-fitted item factors. Each rating gets its item's factors as fitted without the evaluator's fold."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.markets import MarketAssignment, Markets, get_rating_markets
from hcf_spark.dataset.partitions import EvaluatorMetadata, EvaluatorPartition, ItemPartition
from hcf_spark.dataset.statistics import DatasetStatistics
from hcf_spark.engine.interface import Factors, PartitionedDataset, ShuffleOutput, to_dense_factors
from hcf_spark.methods.calibrated import projection
from hcf_spark.methods.calibrated.evaluator_factors import (
    ControlFactorization,
    Whitening,
    compute_noise_scales,
    select_training_ratings,
)
from hcf_spark.methods.calibrated.intercepts import InterceptFit, Predictions, refit_evaluator_intercepts
from hcf_spark.methods.calibrated.item_intercepts import (
    Intercepts,
    ItemModel,
    compute_item_damping,
    compute_peer_intercepts,
    subtract_intercepts,
)
from hcf_spark.methods.honest import MaskFunction, factorize_without_folds
from hcf_spark.stats.als import AlsParameters
from hcf_spark.stats.ragged import Groups
from hcf_spark.stats.records import Record
from hcf_spark.stats.ridge import Moments, Prior, compute_moments, fit_prior

PROJECTION_PASSES = 3  # backfitting sweeps, warm-started from step 1
PRIOR_SAMPLE_SIZE = 3000  # a variance then has a relative standard error of about √(2 / 3000) = 2.6%
_ALIGNMENT_SAMPLE_SIZE = 50_000
_MAX_ADDED_VARIANCE = 0.025  # relative increase in an estimate's variance from using fewer folds
_SMALL_TABLE_SIZE = 500_000  # ratings


class ItemFeatures(Record):
    """Per rating, sent to the modeled evaluators."""

    features: np.ndarray  # the item intercept, then its factors in the whitened evaluator basis
    peer_intercept: np.ndarray  # see item_intercepts.compute_peer_intercepts


class _RaterFactors(Record):
    factors: np.ndarray


class _AlignmentMoments(Record):
    gram: np.ndarray
    cross: np.ndarray


@dataclass(frozen=True)
class _FeatureSender:
    mean_intercepts: np.ndarray
    evaluator_count: int

    def send_features(
        self, ratings: ItemPartition, features: np.ndarray, intercepts: Intercepts
    ) -> ShuffleOutput[ItemFeatures]:
        deviations = intercepts.total_intercepts - self.mean_intercepts
        return ratings.send_to_modeled(
            ItemFeatures(features, compute_peer_intercepts(ratings, deviations, self.evaluator_count))
        )


def project_items(
    dataset: RatingDataset, intercept_fit: InterceptFit, control_fit: ControlFactorization
) -> PartitionedDataset[ItemFeatures]:
    """Regress each item's ratings on its raters' factors, refitting evaluator intercepts between passes."""
    engine = dataset.engine
    statistics = dataset.statistics
    intercepts = intercept_fit.intercepts
    raw_prior = None
    raters = engine.materialize(
        partial(_send_factors, control_fit.whitening),
        ratings=dataset.evaluators,
        metadata=dataset.metadata,
        factors=control_fit.factors,
    )
    for remaining in reversed(range(PROJECTION_PASSES)):
        inputs: dict[str, PartitionedDataset] = {
            "ratings": dataset.items,
            "raters": raters,
            "intercepts": intercepts,
        }
        raw_prior = fit_prior(
            engine.sample(_sample_item_moments, statistics.item_count, PRIOR_SAMPLE_SIZE, **inputs),
            steps=10,
            start=raw_prior,
        )
        prior = projection.remove_overfit(raw_prior, _estimate_overfit(statistics))
        if remaining:
            intercepts = refit_evaluator_intercepts(
                dataset, engine.map_partitions(partial(_predict_ratings, prior), **inputs)
            )
    sender = _FeatureSender(intercept_fit.mean_intercepts, statistics.evaluator_count)
    return engine.materialize(partial(_project_features, prior, sender), **inputs)


def choose_fold_count(statistics: DatasetStatistics, als: AlsParameters, choices: tuple[int, ...]) -> int:
    """Return the most folds for a small table, and otherwise the fewest within `_MAX_ADDED_VARIANCE`.

    Error in the item factors inflates an estimate's variance by about rank / (raters outside the fold).
    """
    if statistics.rating_count <= _SMALL_TABLE_SIZE:
        return max(choices)
    error = {k: als.rank * statistics.item_count / statistics.rating_count * k / (k - 1) for k in choices}
    return min(k for k in choices if error[k] - error[max(choices)] <= _MAX_ADDED_VARIANCE)


def refit_items(
    dataset: RatingDataset,
    markets: Markets,
    intercept_fit: InterceptFit,
    control_fit: ControlFactorization,
    als: AlsParameters,
    folds: int,
) -> PartitionedDataset[ItemFeatures]:
    """Fit ALS once per fold, and align each fit to the control fit by least squares over the items.

    Factor alignment gives all folds one basis, and shrinks directions that only one fit contains. Each market is
    aligned separately, because few items link their bases.
    """
    factors = factorize_without_folds(
        dataset,
        als,
        folds,
        partial(intercept_fit.item_model.compute_damped_residuals, intercept_fit.sd),
        intercepts=intercept_fit.intercepts,
    )
    inputs: dict[str, PartitionedDataset] = {
        "ratings": dataset.items,
        "intercepts": intercept_fit.intercepts,
        "factors": factors,
    }
    inputs |= markets.raters
    to_whitened = intercept_fit.control_sd * control_fit.whitening.axes * control_fit.whitening.sd
    model = _FoldModel(intercept_fit.item_model, intercept_fit.sd, als.rank, folds)
    mask = select_training_ratings(dataset.statistics)[0]
    kernel = partial(_compute_alignment_moments, model, mask, to_whitened, markets.stratum_count)
    moments = dataset.engine.sample(
        kernel,
        dataset.statistics.item_count,
        _ALIGNMENT_SAMPLE_SIZE,
        **inputs,
        control=control_fit.item_factors,
    )
    alignments = np.linalg.pinv(moments.gram.sum(0), rtol=1e-8, hermitian=True) @ moments.cross.sum(0)
    sender = _FeatureSender(intercept_fit.mean_intercepts, dataset.statistics.evaluator_count)
    return dataset.engine.materialize(partial(_align_features, model, alignments, sender), **inputs)


def _estimate_overfit(statistics: DatasetStatistics) -> float:
    """Return the item variance, per unit of noise, along the leading direction of a pure-noise matrix."""
    evaluator, item = compute_noise_scales(statistics)
    return (
        (evaluator**2 + 2 * evaluator * item)
        * select_training_ratings(statistics)[1]
        / statistics.rating_count
    )


def _send_factors(
    whitening: Whitening, ratings: EvaluatorPartition, metadata: EvaluatorMetadata, factors: Factors | None
) -> ShuffleOutput[_RaterFactors]:
    """Send rows of [1, factors]. A row of zeros removes an evaluator who is no peer from the item regressions."""
    return ratings.send_to_items(_RaterFactors(whitening(factors, ratings.size) * metadata.is_peer[:, None]))


def _sample_item_moments(
    ratings: ItemPartition, raters: _RaterFactors, intercepts: Intercepts, quota: int
) -> Moments:
    rows = np.flatnonzero((ratings.item < quota) & ratings.peer_mask)
    sampled = Groups(ratings.item[rows], min(quota, ratings.items.size))
    return compute_moments(
        sampled, raters.factors, subtract_intercepts(ratings, intercepts)[rows], ratings.rater[rows]
    )


def _predict_ratings(
    prior: Prior, ratings: ItemPartition, raters: _RaterFactors, intercepts: Intercepts
) -> ShuffleOutput[Predictions]:
    return ratings.send_to_evaluators(
        Predictions(
            projection.predict_ratings(
                ratings.items, raters.factors, ratings.rater, subtract_intercepts(ratings, intercepts), prior
            )
        )
    )


def _project_features(
    prior: Prior,
    sender: _FeatureSender,
    ratings: ItemPartition,
    raters: _RaterFactors,
    intercepts: Intercepts,
) -> ShuffleOutput[ItemFeatures]:
    features = projection.fit_leave_one_out(
        ratings.items, raters.factors, ratings.rater, subtract_intercepts(ratings, intercepts), prior
    )
    features = ratings.to_root_rows(features @ projection.find_active_axes(prior).astype(np.float32))
    return sender.send_features(ratings, features, intercepts)


def _damp_factors(
    ratings: ItemPartition, mask: np.ndarray, factors: Factors | None, rank: int, copy: int = 0
) -> np.ndarray:
    return (
        to_dense_factors(factors, ratings.items.size, rank, copy)[0]
        * compute_item_damping(ratings, mask)[:, None]
    )


@dataclass(frozen=True)
class _FoldModel:
    item_model: ItemModel
    sd: float
    rank: int
    folds: int

    def build_design(
        self, ratings: ItemPartition, intercepts: Intercepts, factors: Factors | None, fold: int
    ) -> np.ndarray:
        """Return one row of [1, intercept, factors] per item, fitted without `fold`."""
        mask = ratings.get_folds(self.folds) != fold
        item_intercepts = self.item_model.compute_residuals(ratings, intercepts, mask)[1] / self.sd
        damped = _damp_factors(ratings, mask, factors, self.rank, fold)
        return np.column_stack([np.ones(len(damped)), item_intercepts, damped])


def _compute_alignment_moments(
    model: _FoldModel,
    mask: MaskFunction,
    to_whitened: np.ndarray,
    markets: int,
    ratings: ItemPartition,
    intercepts: Intercepts,
    factors: Factors | None,
    control: Factors | None,
    quota: int,
    raters: MarketAssignment | None = None,
) -> _AlignmentMoments:
    is_training = mask(ratings) & ratings.peer_mask
    target = np.column_stack(
        [
            model.item_model.compute_residuals(ratings, intercepts)[1],
            _damp_factors(ratings, is_training, control, model.rank) @ to_whitened,
        ]
    )
    market, gram, cross = get_rating_markets(ratings, raters), [], []
    weights = [ratings.items.sum(is_training & (market == k)) for k in range(markets)]
    for fold in range(model.folds):
        design = model.build_design(ratings, intercepts, factors, fold)
        gram.append([(design.T * weight) @ design for weight in weights])
        cross.append([(design.T * weight) @ target for weight in weights])
    return _AlignmentMoments.single(gram=gram, cross=cross)


def _align_features(
    model: _FoldModel,
    alignments: np.ndarray,
    sender: _FeatureSender,
    ratings: ItemPartition,
    intercepts: Intercepts,
    factors: Factors | None,
    raters: MarketAssignment | None = None,
) -> ShuffleOutput[ItemFeatures]:
    """Apply `alignments`, which are indexed by fold and market. A ring's members take the fold of its root."""
    own_fold, market = (
        ratings.to_root_rows(ratings.get_folds(model.folds)),
        get_rating_markets(ratings, raters),
    )
    features = np.empty((len(own_fold), alignments.shape[-1]), np.float32)
    for fold, by_market in enumerate(alignments):
        design = model.build_design(ratings, intercepts, factors, fold)
        for market_index, alignment in enumerate(by_market):
            rows = np.flatnonzero((own_fold == fold) & (market == market_index))
            features[rows] = (design @ alignment).astype(np.float32).take(ratings.item[rows], axis=0)
    return sender.send_features(ratings, features, intercepts)
