"""Step 1: item intercepts and the ALS input, from the ratings of peers (see dataset.weights)."""

from dataclasses import dataclass

import numpy as np

from hcf_spark.dataset.partitions import ItemPartition
from hcf_spark.dataset.statistics import MIN_RATING_COUNT
from hcf_spark.stats.ragged import Groups
from hcf_spark.stats.records import Record
from hcf_spark.stats.traits import expand_intercepts

# A residual is weighted by n / (n + damping) for n ratings: the ridge shrinkage at that noise-to-signal ratio.
EVALUATOR_DAMPING, ITEM_DAMPING = 20, 5
_MIN_RATER_COUNT = 3  # the intercept takes one degree of freedom, and two residuals are opposites
_MIN_TRAINING_SHARE = 0.1  # of the peers' ratings; below it, all of them are used
_MAX_PENALTY = 100  # for items that do not differ


class Intercepts(Record):
    """Per rater, sent to the item partitions. Intermediate sweeps set only `values`."""

    values: np.ndarray
    total_intercepts: np.ndarray = None  # type: ignore[assignment]  # bias included
    rating_counts: np.ndarray = None  # type: ignore[assignment]


class AnovaSums(Record):
    """One row per partition, for the ratings with enough others of their evaluator and item, and for all."""

    sums: np.ndarray  # (partitions, 2, 5): see _compute_anova_sums


@dataclass(frozen=True)
class ItemModel:
    """The parameters that all item partitions share."""

    penalty: float  # noise variance / variance of item intercepts
    trains_on_all: bool  # whether ALS also uses low-count evaluators and items

    def compute_residuals(
        self, ratings: ItemPartition, intercepts: Intercepts | None, mask: np.ndarray | bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return ratings minus evaluator and item intercepts, and the item intercepts, fitted on peers in `mask`."""
        residual = subtract_intercepts(ratings, intercepts)
        item_intercepts = ratings.items.mean(residual, self.penalty, ratings.peer_mask & mask)
        return residual - item_intercepts[ratings.item], item_intercepts

    def build_training_mask(self, ratings: ItemPartition, intercepts: Intercepts) -> np.ndarray:
        """Return True for the ratings that ALS trains on."""
        return ratings.peer_mask if self.trains_on_all else _build_high_count_mask(ratings, intercepts)

    def compute_damped_residuals(
        self, sd: float, ratings: ItemPartition, mask: np.ndarray | bool, intercepts: Intercepts
    ) -> np.ndarray:
        """Return the ALS input: damped residuals divided by `sd`, and NaN outside the training mask.

        MLlib's penalty is proportional to the rating count, so without damping low-count rows would overfit.
        """
        evaluator_weight = intercepts.rating_counts / (intercepts.rating_counts + EVALUATOR_DAMPING)
        weight = evaluator_weight[ratings.rater] * (compute_item_damping(ratings) / sd)[ratings.item]
        residual = self.compute_residuals(ratings, intercepts, mask)[0]
        return np.where(self.build_training_mask(ratings, intercepts), residual * weight, np.nan)


def sample_anova_sums(ratings: ItemPartition, intercepts: Intercepts, quota: int) -> AnovaSums:
    masks = _build_high_count_mask(ratings, intercepts), ratings.peer_mask
    return AnovaSums.single(sums=[_compute_anova_sums(ratings.items, ratings.y, mask) for mask in masks])


def fit_item_model(sample: AnovaSums) -> ItemModel:
    """Estimate the penalty by a one-way analysis of variance of the training ratings of all sampled partitions."""
    high_count, every = sample.sums.sum(0)
    trains_on_all = bool(high_count[0] <= _MIN_TRAINING_SHARE * every[0])
    count, item_count, total, squares, within = every if trains_on_all else high_count
    if within <= 0:
        return ItemModel(1.0, trains_on_all)
    noise = within / (count - item_count)
    item_variance = squares / count - (total / count) ** 2 - noise
    return ItemModel(float(noise / max(item_variance, noise / _MAX_PENALTY)), trains_on_all)


def subtract_intercepts(ratings: ItemPartition, intercepts: Intercepts | None) -> np.ndarray:
    return ratings.y - ratings.expand_intercepts(intercepts.values) if intercepts else ratings.y


def compute_item_damping(ratings: ItemPartition, mask: np.ndarray | bool = True) -> np.ndarray:
    count = ratings.items.sum(ratings.peer_mask & mask)
    return count / (count + ITEM_DAMPING)


def compute_peer_intercepts(
    ratings: ItemPartition, deviations: np.ndarray, evaluator_count: int
) -> np.ndarray:
    """Return, per rating, the mean intercept of the item's other peers. `deviations` are centred rater intercepts.

    Where a cohort rates its own items, the evaluator intercepts absorb those items' quality.
    """
    intercept = expand_intercepts(deviations, ratings.rater, ratings.traits) * ratings.peer_mask
    others = ratings.sum_other_peers(intercept) / (ratings.sum_other_peers(np.ones(len(intercept))) + 1)
    # In a complete design, a leave-one-out mean is anticorrelated with the evaluator's intercept: cancel that.
    return (others + ratings.to_root_rows(intercept) / evaluator_count).astype(np.float32)


def _build_high_count_mask(ratings: ItemPartition, intercepts: Intercepts) -> np.ndarray:
    rows = (ratings.is_peer & (intercepts.rating_counts >= MIN_RATING_COUNT))[ratings.rater]
    return rows & (ratings.items.sum(rows) >= _MIN_RATER_COUNT)[ratings.item]


def _compute_anova_sums(items: Groups, y: np.ndarray, mask: np.ndarray) -> list[float]:
    """Return the counts of ratings and items, the sum, and the total and within-item sums of squares."""
    items, y = Groups(items.codes[mask], items.size), y[mask].astype(float)
    return [len(y), int(np.count_nonzero(items.counts)), y.sum(), y @ y, np.square(items.demean(y)).sum()]
