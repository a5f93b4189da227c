"""Step 1: intercepts per evaluator × trait value, and ridge-shrunk item intercepts, by backfitting."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.partitions import EvaluatorPartition, ItemPartition
from hcf_spark.engine.interface import PartitionedDataset, ShuffleOutput
from hcf_spark.methods.calibrated.item_intercepts import (
    Intercepts,
    ItemModel,
    fit_item_model,
    sample_anova_sums,
)
from hcf_spark.stats.records import Record
from hcf_spark.stats.traits import unpack_traits

SWEEP_COUNT = 4  # fixed, since a tolerance would cost a Spark job per sweep; `peer_gap` covers slow modes
_SAMPLE_SIZE = 3_000_000  # ratings; each partition is a hash sample of the items, so a few partitions suffice


class Predictions(Record):
    """Per rating, sent to the evaluator partitions: the item model's prediction."""

    rating: np.ndarray


class _Moments(Record):
    squares: np.ndarray  # of the damped residuals of control ratings, and of the others
    count: np.ndarray
    gram: np.ndarray  # of the regression of peers' intercepts on a constant and the traits
    cross: np.ndarray


@dataclass(frozen=True)
class InterceptFit:
    intercepts: PartitionedDataset[Intercepts]
    item_model: ItemModel
    mean_intercepts: np.ndarray  # the peers' mean of `total_intercepts`, weighted by rating count
    control_sd: float  # of the damped residuals
    sd: float


def fit_intercepts(dataset: RatingDataset) -> InterceptFit:
    engine = dataset.engine
    sample = partial(
        engine.sample, population=dataset.statistics.rating_count, size=_SAMPLE_SIZE, ratings=dataset.items
    )
    initial = engine.map_partitions(_send_initial_intercepts, ratings=dataset.evaluators)
    model = fit_item_model(sample(sample_anova_sums, intercepts=initial))
    update_items = partial(_update_item_intercepts, model)
    predicted = engine.map_partitions(update_items, ratings=dataset.items)
    for _ in range(SWEEP_COUNT - 1):
        intercepts = engine.map_partitions(
            partial(_update_evaluator_intercepts, False), ratings=dataset.evaluators, predicted=predicted
        )
        predicted = engine.map_partitions(update_items, ratings=dataset.items, intercepts=intercepts)
    intercepts = refit_evaluator_intercepts(dataset, predicted)
    moments = sample(partial(_compute_moments, model), intercepts=intercepts)
    squares, count = moments.squares.sum(0), moments.count.sum(0)
    control_sd, sd = np.sqrt(np.r_[squares[0], squares.sum()] / np.maximum([count[0], count.sum()], 1))
    mean = np.linalg.lstsq(moments.gram.sum(0), moments.cross.sum(0))[0]
    return InterceptFit(intercepts, model, mean, float(control_sd or sd) or 1.0, float(sd) or 1.0)


def refit_evaluator_intercepts(
    dataset: RatingDataset, predicted: PartitionedDataset[Predictions]
) -> PartitionedDataset[Intercepts]:
    """Return the evaluator intercepts of the ratings minus `predicted`."""
    kernel = partial(_update_evaluator_intercepts, True)
    return dataset.engine.materialize(kernel, ratings=dataset.evaluators, predicted=predicted)


def _send_intercepts(ratings: EvaluatorPartition, values: np.ndarray) -> ShuffleOutput[Intercepts]:
    counts = ratings.evaluators.counts.astype(np.int32)
    return ratings.send_to_items(Intercepts(values, ratings.intercepts + values, counts))


def _send_initial_intercepts(ratings: EvaluatorPartition) -> ShuffleOutput[Intercepts]:
    return _send_intercepts(ratings, np.zeros_like(ratings.intercepts, np.float32))


def _update_item_intercepts(
    model: ItemModel, ratings: ItemPartition, intercepts: Intercepts | None = None
) -> ShuffleOutput[Predictions]:
    item_intercepts = model.compute_residuals(ratings, intercepts)[1]
    return ratings.send_to_evaluators(Predictions(item_intercepts.astype(np.float32)[ratings.item]))


def _update_evaluator_intercepts(
    is_final: bool, ratings: EvaluatorPartition, predicted: Predictions
) -> ShuffleOutput[Intercepts]:
    values = ratings.regression.fit_intercepts(ratings.y - predicted.rating).astype(np.float32)
    return _send_intercepts(ratings, values) if is_final else ratings.send_to_items(Intercepts(values))


def _compute_moments(
    model: ItemModel, ratings: ItemPartition, intercepts: Intercepts, quota: int
) -> _Moments:
    residual = model.compute_damped_residuals(1.0, ratings, True, intercepts)
    rows, peers = ~np.isnan(residual), ratings.peer_mask
    treated = ratings.traits[rows] > 0
    traits = unpack_traits(ratings.traits[peers], intercepts.values.shape[1] - 1)
    design = np.column_stack([np.ones(len(traits)), traits])
    return _Moments.single(
        squares=np.bincount(treated, residual[rows] ** 2, 2),
        count=np.bincount(treated, minlength=2),
        gram=design.T @ design,
        cross=ratings.expand_intercepts(intercepts.total_intercepts)[peers] @ design,
    )
