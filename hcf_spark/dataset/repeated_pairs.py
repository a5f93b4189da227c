"""Deduplication: repeated ratings of one (evaluator, item) pair are replaced by their mean."""

from dataclasses import dataclass

import numpy as np

from hcf_spark.stats.traits import unpack_traits


@dataclass(frozen=True)
class DistinctPairs:
    """Runs of equal pairs in sorted rows. A pair rated as both treated and control is dropped."""

    starts: np.ndarray
    sizes: np.ndarray
    any_treated: np.ndarray  # trait bits set in any rating of the pair
    all_treated: np.ndarray  # and in all of them

    @property
    def is_consistent(self) -> np.ndarray:
        return self.any_treated == self.all_treated

    @property
    def first(self) -> np.ndarray:
        return self.starts[self.is_consistent]

    @property
    def repeated(self) -> int:
        return int((self.sizes[self.is_consistent] - 1).sum())

    @property
    def conflicting(self) -> int:
        return int(self.sizes[~self.is_consistent].sum())

    def count_trait_values(self, trait_count: int) -> np.ndarray:
        """Return, per trait, the numbers of pairs with a treated rating, with a control rating, and with both."""
        masks = self.any_treated, ~self.all_treated, self.any_treated & ~self.all_treated
        return np.array([unpack_traits(bits, trait_count).sum(0) for bits in masks])

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts)[self.is_consistent]

    def mean(self, values: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
        """Return the weighted mean of each pair's rows of `values`."""
        if not self.repeated:
            return values[self.first]
        weight = np.ones(len(values)) if weight is None else weight
        # Averaging deviations from the first value keeps exact duplicates free of rounding error.
        deviation = values - values[self.starts].repeat(self.sizes, axis=0)
        return values[self.first] + (self.sum((deviation.T * weight).T).T / self.sum(weight)).T


def find_distinct_pairs(is_new_pair: np.ndarray, traits: np.ndarray) -> DistinctPairs:
    starts = np.flatnonzero(is_new_pair)
    return DistinctPairs(
        starts,
        np.diff(starts, append=len(traits)),
        np.bitwise_or.reduceat(traits, starts),
        np.bitwise_and.reduceat(traits, starts),
    )


def is_paired(trait_value_counts: np.ndarray) -> bool:
    """Return whether most pairs that have a trait's rarer value also have its other value.

    `trait_value_counts` is `DistinctPairs.count_trait_values`, summed over the partitions.
    """
    treated, control, both = trait_value_counts
    return bool(2 * both.sum() > np.minimum(treated, control).sum())
