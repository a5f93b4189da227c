"""Step 2: evaluator factors, from ALS on the residuals of control ratings."""

from dataclasses import dataclass
from functools import partial
from math import sqrt
from typing import TYPE_CHECKING

import numpy as np

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.markets import MarketAssignment, Markets, get_rating_markets
from hcf_spark.dataset.partitions import EvaluatorMetadata, ItemPartition
from hcf_spark.dataset.statistics import DatasetStatistics
from hcf_spark.engine.interface import Factors, PartitionedDataset, Triples, to_dense_factors
from hcf_spark.methods.calibrated.intercepts import InterceptFit
from hcf_spark.methods.calibrated.item_intercepts import EVALUATOR_DAMPING, Intercepts, ItemModel
from hcf_spark.methods.calibrated.rank import choose_rank
from hcf_spark.methods.honest import MaskFunction, factorize, is_control
from hcf_spark.stats.als import AlsParameters
from hcf_spark.stats.records import Record

if TYPE_CHECKING:
    from hcf_spark.config import Settings

# ALS zeroes singular values below its penalty. Just under the noise level, that removes most surplus ones.
PENALTY_SHARE, MAX_PENALTY = 0.7, 1 / 3
# Estimates depend on the initialization until ALS converges, so small tables get extra iterations.
MIN_ITERATIONS, MAX_REQUIRED_ITERATIONS, MAX_ITERATIONS = 8, 15, 40
_ITERATIONS_PER_NOISE = 40  # sparse tables converge slowly
_ITERATION_BUDGET = 7_500_000  # ratings × iterations of negligible cost
_RANK_SAMPLE_SIZE = 1_000_000
_MIN_SAMPLED_RANK = 16  # a submatrix reveals fewer dimensions than the whole
_WHITENING_SAMPLE_SIZE = 50_000


@dataclass(frozen=True)
class Whitening:
    """The affine map from ALS factors to rows of [1, whitened factors]."""

    mean: np.ndarray
    axes: np.ndarray
    sd: np.ndarray

    def __call__(self, factors: Factors | None, evaluators: int) -> np.ndarray:
        dense, seen = to_dense_factors(factors, evaluators, len(self.mean))
        whitened = (dense - self.mean) @ (self.axes / self.sd) * seen[:, None]
        return np.column_stack([np.ones(evaluators), whitened]).astype(np.float32)


@dataclass(frozen=True)
class ControlFactorization:
    factors: PartitionedDataset[Factors]
    item_factors: PartitionedDataset[Factors]  # not cross-fitted: they use every evaluator's control ratings
    whitening: Whitening


class _Residuals(Triples):
    market: np.ndarray


class _Moments(Record):
    count: np.ndarray
    sum: np.ndarray
    gram: np.ndarray


def select_training_ratings(statistics: DatasetStatistics) -> tuple[MaskFunction, int]:
    """Return the mask function and count of the ratings that evaluator factors are fitted on.

    With several traits, few ratings may be control for all, so all are used: step 1 removed every gap from them.
    """
    return (
        (is_control, statistics.control_count)
        if len(statistics.traits) == 1
        else (_select_all_ratings, statistics.rating_count)
    )


def plan_als(
    dataset: RatingDataset, markets: Markets, intercept_fit: InterceptFit, settings: "Settings"
) -> AlsParameters:
    """Return the ALS rank, penalty and iteration count, each from `settings` or else from the data."""
    rank = settings.rank or _select_rank(dataset, markets, intercept_fit)
    evaluator, item = compute_noise_scales(dataset.statistics)
    damped = (evaluator**-2 + EVALUATOR_DAMPING) ** -0.5  # see compute_damped_residuals
    penalty = min(PENALTY_SHARE * (damped + item), MAX_PENALTY)
    required = _ITERATIONS_PER_NOISE * (evaluator + item)
    affordable = _ITERATION_BUDGET / dataset.statistics.rating_count
    requested = int(
        max(MIN_ITERATIONS, min(required, MAX_REQUIRED_ITERATIONS), min(affordable, MAX_ITERATIONS))
    )
    iterations = settings.iterations or dataset.engine.limit_iterations(requested)
    return AlsParameters(rank, settings.penalty or penalty, iterations, settings.seed)


def compute_noise_scales(statistics: DatasetStatistics) -> tuple[float, float]:
    """Return 1/√(control ratings per evaluator) and per item. Their sum is pure noise's top singular value."""
    controls = select_training_ratings(statistics)[1]
    return sqrt(statistics.evaluator_count / controls), sqrt(
        statistics.item_count / (controls if statistics.traits[0].pair_level else statistics.rating_count)
    )


def fit_evaluator_factors(
    dataset: RatingDataset, intercept_fit: InterceptFit, als: AlsParameters
) -> ControlFactorization:
    values = partial(_standardize_residuals, intercept_fit.item_model, intercept_fit.control_sd)
    fit = factorize(
        dataset,
        als,
        select_training_ratings(dataset.statistics)[0],
        values,
        intercepts=intercept_fit.intercepts,
    )
    inputs: dict[str, PartitionedDataset] = {"metadata": dataset.metadata, "factors": fit.evaluators}
    sample = dataset.engine.sample(
        partial(_compute_factor_moments, als.rank),
        dataset.statistics.evaluator_count,
        _WHITENING_SAMPLE_SIZE,
        **inputs,
    )
    count = max(sample.count.sum(), 1)
    mean = sample.sum.sum(0) / count
    variance, axes = np.linalg.eigh(sample.gram.sum(0) / count - np.outer(mean, mean))
    is_active = variance > max(1e-6 * variance[-1], 1e-20)  # the penalty zeroes weak directions
    return ControlFactorization(
        fit.evaluators, fit.items, Whitening(mean, axes[:, is_active], np.sqrt(variance[is_active]))
    )


def _select_all_ratings(ratings: ItemPartition) -> np.ndarray:
    return np.ones(len(ratings.y), bool)


def _select_rank(dataset: RatingDataset, markets: Markets, intercept_fit: InterceptFit) -> int:
    """Return the largest rank of any market, from the whole table or its densest submatrix."""
    mask, count = select_training_ratings(dataset.statistics)
    count = max(
        count * dataset.statistics.evaluator_counts.modeled_ratings // dataset.statistics.rating_count, 1
    )
    distributions = (dataset.statistics.variables[f"ratings per {role}"] for role in ("evaluator", "item"))
    size_biased_means = tuple(spread.mean + spread.sd**2 / spread.mean for spread in distributions)
    kernel = partial(
        _sample_dense_ratings,
        intercept_fit.item_model,
        mask,
        min(1.0, _RANK_SAMPLE_SIZE / count),
        size_biased_means,
    )
    sample = dataset.engine.collect(
        dataset.engine.map_partitions(
            kernel, ratings=dataset.items, intercepts=intercept_fit.intercepts, **markets.raters
        )
    )
    by_market = (
        sample.take(np.flatnonzero(sample.market == market)) for market in range(markets.stratum_count)
    )
    rank = max(choose_rank(part.user, part.item, part.rating) for part in by_market)
    return max(rank, _MIN_SAMPLED_RANK) if count > _RANK_SAMPLE_SIZE else rank


def _sample_dense_ratings(
    model: ItemModel,
    mask: MaskFunction,
    share: float,
    size_biased_means: tuple[float, ...],
    ratings: ItemPartition,
    intercepts: Intercepts,
    raters: MarketAssignment | None = None,
) -> _Residuals:
    rows = np.flatnonzero(mask(ratings) & model.build_training_mask(ratings, intercepts))
    rater = ratings.rater[rows]
    item = ratings.item[rows]
    residual = model.compute_residuals(ratings, intercepts)[0][rows].astype("f4")
    sample = _Residuals(
        ratings.rater_global_index[rater],
        ratings.item_global_index[item],
        residual,
        get_rating_markets(ratings, raters)[rows],
    )
    if share == 1:
        return sample
    density = np.minimum(
        intercepts.rating_counts[rater] / size_biased_means[0],
        ratings.items.counts[item] / size_biased_means[1],
    )
    return sample.take(np.lexsort((sample.user, -density))[: round(share * len(rows))])


def _standardize_residuals(
    model: ItemModel, sd: float, ratings: ItemPartition, mask: np.ndarray, intercepts: Intercepts
) -> np.ndarray:
    # Item intercepts use all ratings: a pair-level trait's items have treated ratings too.
    return model.compute_damped_residuals(sd, ratings, True, intercepts)


def _compute_factor_moments(
    rank: int, metadata: EvaluatorMetadata, factors: Factors | None, quota: int
) -> _Moments:
    """Return the moments of the evaluator factors, weighted by rating count."""
    dense, seen = to_dense_factors(factors, len(metadata.n), rank)
    dense, n = dense.astype(float), metadata.n * seen
    return _Moments.single(count=n.sum(), sum=n @ dense, gram=(dense.T * n) @ dense)
