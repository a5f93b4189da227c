"""The user's ratings with a synthetic trait and known bias, for `check`.

The trait is drawn from item quality and factors estimated on one fold of evaluators, the donor fold. That
fold is then excluded, since a trait estimated from all ratings would be correlated with their noise. For a placebo,
and for a design whose real trait is assigned by the experimenter, it is drawn at random.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.by_evaluator import assign_folds
from hcf_spark.dataset.partitions import (
    Covariates,
    EvaluatorMetadata,
    EvaluatorPartition,
    ItemPartition,
    OriginalRatings,
    Profiles,
)
from hcf_spark.dataset.scale import MAX_DISCRETE_VALUES
from hcf_spark.engine.interface import Factors, Partition, PartitionedDataset, ShuffleOutput, to_dense_factors
from hcf_spark.engine.table import ResultTable
from hcf_spark.methods.calibrated.regressors import shrink_to_zero
from hcf_spark.methods.honest import factorize
from hcf_spark.schema import Field
from hcf_spark.simulate.planted import STYLES, Planting
from hcf_spark.simulate.rating_scale import RatingScale
from hcf_spark.stats.als import AlsParameters
from hcf_spark.stats.ragged import Groups
from hcf_spark.stats.records import Record

FOLDS = 5
_ITEM_DAMPING = 3  # in ratings


class Trait(Record):
    """A message to the evaluator partitions, with a row per rating."""

    treated: np.ndarray
    style_score: np.ndarray | None = None  # the item's projection on the trait's style direction


def build_rating_scale(dataset: RatingDataset) -> RatingScale:
    rating = dataset.statistics.variables["rating"]
    values = np.unique(np.r_[dataset.statistics.sampled_ratings, rating.min, rating.max])
    discrete = values if len(values) <= MAX_DISCRETE_VALUES else None
    return RatingScale(rating.min, rating.max, discrete, dataset.scale.offset, rating.median == rating.min)


def shuffle_trait(dataset: RatingDataset, seed: int) -> RatingDataset:
    """Return `dataset` with the first trait drawn at random in the evaluator partitions, for the overall gap."""
    statistics = dataset.statistics.traits[0]
    share = statistics.treated / dataset.statistics.rating_count
    by_item = dataset.design.has_items and not statistics.pair_level
    kernel = partial(_shuffle_partition_trait, seed, share, by_item, dataset.design.paired)
    shuffled = dataset.engine.materialize(
        kernel, ratings=dataset.evaluators, original=dataset.original_ratings
    )
    return replace(dataset, evaluators=shuffled)


def _shuffle_partition_trait(
    seed: int,
    share: float,
    by_item: bool,
    paired: bool,
    ratings: EvaluatorPartition,
    original: OriginalRatings,
    partition: Partition,
) -> EvaluatorPartition:
    """Draw the trait for each item or each rating. In a paired design, swap it within half of the pairs."""
    key = original.item_hash[original.item]
    if paired:
        key = key + partition.to_global_index(ratings.evaluator)
    elif not by_item:
        key = np.arange(len(key)) * partition.count + partition.index
    salt = np.random.default_rng(seed).integers(2**63, dtype=np.uint64)
    uniform = pd.util.hash_array(pd.util.hash_array(key) ^ salt) / 2.0**64
    real = ratings.traits & 1
    treated = real ^ (uniform < 0.5) if paired else uniform < share
    return replace(ratings, traits=ratings.traits - real + treated)


def _extract_trait(ratings: EvaluatorPartition) -> Trait:
    return Trait(ratings.traits & 1 > 0)


@dataclass(frozen=True)
class PlantedTrial:
    """One trial's trait and bias.

    A planted evaluator's id, modulo the number of `thetas`, is the index of their true theta. Results can
    therefore be scored by one aggregation, without a join or a table of evaluators on the driver.
    """

    planting: Planting
    donor_fold: int | None  # None for a random trait

    @property
    def thetas(self) -> np.ndarray:
        return np.unique([0.0, *self.planting.effects])

    @property
    def true_theta_sql(self) -> str:
        cases = " ".join(f"WHEN {index} THEN {theta:.17e}" for index, theta in enumerate(self.thetas))
        return f"CASE CAST(evaluator AS BIGINT) % {len(self.thetas)} {cases} END"

    def draw_trait(self, dataset: RatingDataset) -> PartitionedDataset[Trait]:
        if self.donor_fold is None:
            return dataset.engine.materialize(
                _extract_trait, ratings=shuffle_trait(dataset, self.planting.seed).evaluators
            )
        residuals = partial(
            _compute_residuals, dataset.scale.transform(dataset.statistics.sampled_ratings).std()
        )
        als = AlsParameters(STYLES, penalty=0.1, iterations=5, seed=self.planting.seed)
        factors = factorize(dataset, als, self._is_donor, residuals).items
        return dataset.engine.materialize(self._draw_partition_trait, ratings=dataset.items, factors=factors)

    def create_ratings(
        self, dataset: RatingDataset, trait: PartitionedDataset[Trait], follow_taste: bool
    ) -> ResultTable:
        """Return the planted ratings. With `follow_taste`, the biased dislike the trait's style most."""
        levels = dataset.control_levels
        types = {
            "evaluator": "bigint",
            "item": "bigint",
            "rating": "double",
            "treated": "boolean",
            "owner": "bigint",
            "stratum": "bigint",
            "weight": "double",
        }
        types |= {f"control_{index}": "string" if count else "double" for index, count in enumerate(levels)}
        return dataset.engine.create_table(
            tuple(
                Field(name, sql_type, "")
                for name, sql_type in types.items()
                if name != "item" or dataset.design.has_items
            ),
            partial(
                self._build_rating_columns,
                follow_taste,
                levels,
                build_rating_scale(dataset),
                dataset.design.has_items,
            ),
            ratings=dataset.evaluators,
            original=dataset.original_ratings,
            profiles=dataset.profiles,
            metadata=dataset.metadata,
            covariates=dataset.covariates,
            trait=trait,
        )

    def create_reference(self, dataset: RatingDataset) -> Any:
        """Return a frame with the planted ids of the reference evaluators, who get no bias, or None."""
        if not dataset.statistics.evaluator_counts.references:
            return None
        fields, kernel = (Field("evaluator", "bigint", ""),), self._build_reference_columns
        return dataset.engine.create_table(
            fields, kernel, profiles=dataset.profiles, metadata=dataset.metadata
        ).rows

    def _encode_ids(self, id_hash: np.ndarray, theta: np.ndarray | float) -> np.ndarray:
        return id_hash - id_hash % len(self.thetas) + np.searchsorted(self.thetas, theta)

    def _is_donor(self, ratings: ItemPartition) -> np.ndarray:
        return ratings.get_folds(FOLDS) == self.donor_fold

    def _draw_partition_trait(
        self, ratings: ItemPartition, factors: Factors | None, partition: Partition
    ) -> ShuffleOutput[Trait]:
        quality = ratings.items.mean(ratings.y, _ITEM_DAMPING, self._is_donor(ratings))
        style = to_dense_factors(factors, ratings.items.size, STYLES)[0]
        rater = ratings.rater_global_index[ratings.rater]
        treated, style_score = self.planting.draw_trait(quality, style, ratings.item, rater, partition.index)
        return ratings.send_to_evaluators(Trait(treated, style_score.astype(np.float32)))

    def _build_reference_columns(
        self, profiles: Profiles, metadata: EvaluatorMetadata
    ) -> dict[str, np.ndarray]:
        return {"evaluator": self._encode_ids(profiles.hash[metadata.reference], 0.0)}

    def _build_rating_columns(
        self,
        follow_taste: bool,
        levels: tuple[int, ...],
        scale: RatingScale,
        has_items: bool,
        ratings: EvaluatorPartition,
        original: OriginalRatings,
        profiles: Profiles,
        metadata: EvaluatorMetadata,
        covariates: Covariates,
        trait: Trait,
    ) -> dict[str, Any]:
        is_audited, evaluator = assign_folds(profiles.hash, FOLDS) != self.donor_fold, ratings.evaluator
        preference = _rank_preference(ratings, trait) if follow_taste else None
        rating, stream = original.rating, int(profiles.hash[0])
        rng = np.random.default_rng([self.planting.seed, stream, 2])
        is_eligible, mean_rating = is_audited & ~metadata.reference, ratings.evaluators.mean(rating)
        for effect in self.planting.effects:
            is_eligible &= scale.compute_headroom(mean_rating, effect) >= abs(effect)
        theta = self.planting.draw_bias(is_eligible, preference, stream)
        if self.donor_fold is not None:
            # The synthetic trait is correlated with the real ones, so real bias would count as false flags.
            real_gaps = shrink_to_zero(profiles.naive_theta, profiles.naive_se**2)
            for treated, gap in zip(ratings.regression.treated.T, real_gaps.T, strict=True):
                rating = scale.shift_ratings(rating, ratings.evaluators, treated, -gap, rng)
        columns = {
            "evaluator": self._encode_ids(profiles.hash, theta)[evaluator],
            "item": original.item_hash[original.item] if has_items else None,
            "rating": scale.shift_ratings(rating, ratings.evaluators, trait.treated, theta, rng),
            "treated": trait.treated,
            "owner": covariates.owner,
            "stratum": covariates.stratum,
            "weight": covariates.weight,
        }
        for index, values in enumerate(covariates.controls.T):
            columns[f"control_{index}"] = np.char.mod("level %d", values) if levels[index] else values
        return {name: values[is_audited[evaluator]] for name, values in columns.items() if values is not None}


def _compute_residuals(sd: float, ratings: ItemPartition, mask: np.ndarray) -> np.ndarray:
    return (ratings.y - ratings.items.mean(ratings.y, _ITEM_DAMPING, mask)[ratings.item]) / sd


def _rank_preference(ratings: EvaluatorPartition, trait: Trait) -> np.ndarray:
    """Rank evaluators by preference for the trait's style, within activity deciles so that power is comparable."""
    # Demean within trait groups, or evaluators whose noise has the sign of the bias would be selected.
    assert trait.style_score is not None
    cells = Groups(2 * ratings.evaluator + trait.treated, 2 * ratings.size)
    preference = ratings.evaluators.mean(cells.demean(trait.style_score) * ratings.y)
    decile = 10 * np.argsort(np.argsort(ratings.evaluators.counts, kind="stable")) // ratings.size
    return pd.Series(preference).groupby(decile).rank(pct=True).to_numpy()
