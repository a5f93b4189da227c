"""Steps 1 to 3 of the paper's Algorithm 1: ALS on uncentred ratings, with rank and penalty chosen by validation."""

from dataclasses import replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.partitions import EvaluatorPartition, ItemPartition
from hcf_spark.engine.interface import Factors, Partition, PartitionedDataset, ShuffleOutput, to_dense_factors
from hcf_spark.methods.honest import Factorization, factorize, factorize_without_folds, is_control
from hcf_spark.stats.als import AlsParameters
from hcf_spark.stats.records import Record

if TYPE_CHECKING:
    from hcf_spark.config import Settings

ITERATIONS = 15  # low ranks converge slowly; further iterations gain little
HELD_OUT_SHARE = 0.1


class Values(Record):
    """A row for each rater, rating or partition."""

    values: np.ndarray


def restore_intercepts(dataset: RatingDataset) -> RatingDataset:
    """Return the dataset with uncentred ratings in its item partitions, as the functions below require."""
    intercepts = dataset.engine.map_partitions(_send_intercepts, ratings=dataset.evaluators)
    return replace(
        dataset,
        items=dataset.engine.materialize(_add_intercepts, ratings=dataset.items, intercepts=intercepts),
    )


def choose_als(dataset: RatingDataset, settings: "Settings") -> AlsParameters:
    """Return the rank and penalty with the lowest squared error on held-out control ratings."""
    ranks = [settings.rank] if settings.rank else sorted(set(settings.rank_grid))
    penalties = [settings.penalty] if settings.penalty else sorted(set(settings.penalty_grid))
    iterations = settings.iterations or dataset.engine.limit_iterations(ITERATIONS)
    candidates = [
        AlsParameters(rank, penalty, iterations, settings.seed) for rank, penalty in product(ranks, penalties)
    ]
    if len(candidates) == 1:
        return candidates[0]
    training, held_out = dataset.engine.materialize_all(
        partial(_split_validation, settings.seed), ratings=dataset.items
    )
    return min(candidates, key=partial(_compute_validation_error, replace(dataset, items=training), held_out))


def factorize_controls(dataset: RatingDataset, als: AlsParameters) -> Factorization:
    return factorize(dataset, als, is_control, _get_values)


def fit_item_features(
    dataset: RatingDataset,
    als: AlsParameters,
    folds: int,
    training_items: PartitionedDataset[ItemPartition] | None = None,
) -> PartitionedDataset[Values]:
    """Send each modeled evaluator the factors of their items, fitted without the evaluator's fold."""
    factors = factorize_without_folds(
        replace(dataset, items=training_items or dataset.items), als, folds, _get_values
    )
    return dataset.engine.map_partitions(
        partial(_select_fold_factors, als.rank, folds), ratings=dataset.items, factors=factors
    )


def resample_peers(dataset: RatingDataset, seed: int, replication: int) -> PartitionedDataset[ItemPartition]:
    """Return item partitions with evaluators resampled with replacement. Duplicates keep their fold."""
    copies = dataset.engine.map_partitions(
        partial(_draw_evaluators, seed, replication), ratings=dataset.evaluators
    )
    return dataset.engine.map_partitions(_repeat_ratings, ratings=dataset.items, copies=copies)


def _get_values(ratings: ItemPartition, mask: np.ndarray) -> np.ndarray:
    return ratings.y


def _send_intercepts(ratings: EvaluatorPartition) -> ShuffleOutput[Values]:
    return ratings.send_to_items(Values(ratings.intercepts))


def _add_intercepts(ratings: ItemPartition, intercepts: Values) -> ItemPartition:
    return replace(ratings, y=(ratings.y + ratings.expand_intercepts(intercepts.values)).astype(np.float32))


def _take_ratings(ratings: ItemPartition, rows: np.ndarray) -> ItemPartition:
    """Return a partition of only `rows`. It can be factorized, but its shuffle bounds are invalid."""
    return replace(
        ratings,
        item=ratings.item[rows],
        rater=ratings.rater[rows],
        traits=ratings.traits[rows],
        y=ratings.y[rows],
    )


def _split_validation(
    seed: int, ratings: ItemPartition, partition: Partition
) -> tuple[ItemPartition, ItemPartition]:
    controls = np.random.default_rng([seed, partition.index]).permutation(np.flatnonzero(is_control(ratings)))
    held_out, training = np.split(controls, [int(HELD_OUT_SHARE * len(controls))])
    return _take_ratings(ratings, training), _take_ratings(ratings, held_out)


def _compute_validation_error(
    training: RatingDataset, held_out: PartitionedDataset[ItemPartition], als: AlsParameters
) -> float:
    engine, fit = training.engine, factorize_controls(training, als)
    raters = engine.map_partitions(
        partial(_send_factors, als.rank), ratings=training.evaluators, factors=fit.evaluators
    )
    errors = engine.map_partitions(
        partial(_sum_squared_errors, als.rank), ratings=held_out, raters=raters, factors=fit.items
    )
    return float(engine.collect(errors).values.sum())


def _send_factors(rank: int, ratings: EvaluatorPartition, factors: Factors | None) -> ShuffleOutput[Values]:
    evaluator_factors, seen = to_dense_factors(factors, ratings.size, rank)
    return ratings.send_to_items(Values(np.where(seen[:, None], evaluator_factors, np.nan)))


def _sum_squared_errors(rank: int, ratings: ItemPartition, raters: Values, factors: Factors | None) -> Values:
    item_factors, seen = to_dense_factors(factors, len(ratings.item_global_index), rank)
    error = ratings.y - np.einsum(
        "nd,nd->n", item_factors[ratings.item], raters.values[ratings.rater], dtype=float
    )
    return Values.single(values=np.nansum(np.square(error[seen[ratings.item]])))


def _select_fold_factors(
    rank: int, folds: int, ratings: ItemPartition, factors: Factors | None
) -> ShuffleOutput[Values]:
    own_fold = ratings.get_folds(folds)
    features = np.empty((len(own_fold), rank), np.float32)
    for fold in np.unique(own_fold):
        item_factors, seen = to_dense_factors(factors, len(ratings.item_global_index), rank, fold)
        # Impute the mean: on uncentred ratings, zero factors would predict a rating of 0.
        item_factors[~seen] = item_factors.sum(axis=0) / max(seen.sum(), 1)
        features[own_fold == fold] = item_factors[ratings.item[own_fold == fold]]
    return ratings.send_to_modeled(Values(features))


def _draw_evaluators(
    seed: int, replication: int, ratings: EvaluatorPartition, partition: Partition
) -> ShuffleOutput[Values]:
    active = np.flatnonzero(ratings.evaluators.counts)
    sampled = np.random.default_rng([seed, replication, partition.index]).choice(active, len(active))
    return ratings.send_to_items(Values(np.bincount(sampled, minlength=ratings.size)))


def _repeat_ratings(ratings: ItemPartition, copies: Values) -> ItemPartition:
    # MLlib's penalty is proportional to the rating count, so repeated rows equal a duplicated evaluator.
    return _take_ratings(ratings, np.repeat(np.arange(len(ratings.y)), copies.values[ratings.rater]))
