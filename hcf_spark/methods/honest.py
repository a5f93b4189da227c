"""The honest factorizations of both methods: on control ratings only, and with each fold left out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.partitions import ItemPartition
from hcf_spark.engine.interface import Factors, PartitionedDataset, Triples
from hcf_spark.stats.als import AlsParameters

# (ratings, mask of this fit, **inputs) -> one value per rating; NaN excludes the rating.
ValueFunction = Callable[..., np.ndarray]
MaskFunction = Callable[[ItemPartition], np.ndarray]

_ROWS_PER_CALL = 5_000_000  # below this, scheduling dominates, so several folds share one call
_FACTORS_PER_CALL = 20_000_000  # within the smallest model size limit of any platform


@dataclass(frozen=True)
class Factorization:
    evaluators: PartitionedDataset[Factors]
    items: PartitionedDataset[Factors]


def is_control(ratings: ItemPartition) -> np.ndarray:
    return ratings.traits == 0


def factorize(
    dataset: RatingDataset,
    als: AlsParameters,
    mask_function: MaskFunction,
    values: ValueFunction,
    **inputs: PartitionedDataset[Any],
) -> Factorization:
    """Factorize the ratings that `mask_function` selects."""
    return _factorize_copies(
        dataset, als, range(1), lambda ratings, _: mask_function(ratings), values, inputs
    )


def factorize_without_folds(
    dataset: RatingDataset,
    als: AlsParameters,
    folds: int,
    values: ValueFunction,
    **inputs: PartitionedDataset[Any],
) -> PartitionedDataset[Factors]:
    """Return item factors, of which copy k is fitted on the evaluators outside fold k."""
    per_call = max(
        1,
        min(
            _ROWS_PER_CALL * folds // (dataset.statistics.rating_count * (folds - 1)),
            _FACTORS_PER_CALL // (_estimate_id_count(dataset) * (als.rank + 1)),
        ),
    )
    batches = (range(first, min(first + per_call, folds)) for first in range(0, folds, per_call))
    is_outside = partial(_is_outside_fold, folds)
    return dataset.engine.union(
        *(_factorize_copies(dataset, als, batch, is_outside, values, inputs).items for batch in batches)
    )


def _estimate_id_count(dataset: RatingDataset) -> int:
    """Estimate the number of evaluators and items in the training mask."""
    return dataset.statistics.evaluator_counts.modeled + min(
        dataset.statistics.item_count, dataset.statistics.evaluator_counts.modeled_ratings // 10 + 1
    )


def _is_outside_fold(folds: int, ratings: ItemPartition, fold: int) -> np.ndarray:
    return ratings.get_folds(folds) != fold


def _factorize_copies(
    dataset: RatingDataset,
    als: AlsParameters,
    copies: range,
    mask_function: Callable[[ItemPartition, int], np.ndarray],
    values: ValueFunction,
    inputs: dict[str, PartitionedDataset[Any]],
) -> Factorization:
    def build_triples(ratings: ItemPartition, **records: Any) -> Triples:
        parts = []
        for offset, copy in enumerate(copies):
            selected = mask_function(ratings, copy)
            value = values(ratings, selected, **records)
            rows = np.flatnonzero(selected & ~np.isnan(value))
            codes = (
                ratings.rater_global_index[ratings.rater[rows]],
                ratings.item_global_index[ratings.item[rows]],
            )
            parts.append(
                Triples(
                    codes[0] * len(copies) + offset, codes[1] * len(copies) + offset, value[rows].astype("f4")
                )
            )
        return Triples.join(parts)

    training_triples = dataset.engine.map_partitions(build_triples, ratings=dataset.items, **inputs)
    return Factorization(
        *dataset.engine.factorize(training_triples, _estimate_id_count(dataset), als, copies)
    )
