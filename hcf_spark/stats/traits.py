"""Traits as bit masks, and each evaluator's regression on them."""

import numpy as np

from hcf_spark.stats.ragged import Groups, matvec

_RIDGE = 1e-10  # for an evaluator who has one value of a trait
_MAX_WITHIN_ITEM_SHARE = 0.4  # of trait variance, if a third of the items become treated at uniform times


def is_treated(traits: np.ndarray, trait: int) -> np.ndarray:
    """Return True where bit `trait` is set."""
    return traits & (1 << trait) != 0


def unpack_traits(traits: np.ndarray, count: int) -> np.ndarray:
    return np.column_stack([is_treated(traits, trait) for trait in range(count)])


def varies_within_items(
    within: np.ndarray, treated_count: np.ndarray, rating_count: np.ndarray
) -> np.ndarray:
    """Return whether a trait is pair-level, from its `within`-item sum of squares over items with several raters."""
    return within * rating_count > _MAX_WITHIN_ITEM_SHARE * treated_count * (rating_count - treated_count)


def expand_intercepts(intercepts: np.ndarray, member: np.ndarray, traits: np.ndarray) -> np.ndarray:
    """Return each rating's intercept, from per-member rows of [constant, gap for each trait]."""
    intercept = intercepts[:, 0].take(member)
    for trait in range(intercepts.shape[1] - 1):
        intercept += intercepts[:, 1 + trait].take(member) * is_treated(traits, trait)
    return intercept


class TraitRegression:
    """Per-evaluator OLS on a constant and the traits. With one trait, it fits the two group means."""

    def __init__(self, evaluators: Groups, traits: np.ndarray, count: int) -> None:
        self.evaluators, self.treated = evaluators, unpack_traits(traits, count)
        self.traits = traits
        self.share = evaluators.mean(self.treated)
        cooccurrence = np.stack(
            [evaluators.sum(self.treated & column[:, None]) for column in self.treated.T], axis=1
        )
        outer = self.share[:, :, None] * self.share[:, None]
        self.gram = cooccurrence - evaluators.counts[:, None, None] * outer
        ridged = self.gram + _RIDGE * np.maximum(evaluators.counts, 1)[:, None, None] * np.eye(count)
        self.inverse = 1 / ridged if count == 1 else np.linalg.inv(ridged)

    def fit_intercepts(self, values: np.ndarray) -> np.ndarray:
        """Return one row of [constant, gap for each trait] per evaluator."""
        mean = self.evaluators.mean(values)
        demeaned = values - mean[self.evaluators.codes]
        gaps = matvec(self.inverse, self.evaluators.sum(self.treated * demeaned[:, None])) * self.varies
        return np.column_stack([mean - np.vecdot(gaps, self.share), gaps])

    def residualize(self, values: np.ndarray) -> np.ndarray:
        return values - expand_intercepts(self.fit_intercepts(values), self.evaluators.codes, self.traits)

    @property
    def varies(self) -> np.ndarray:
        return (self.share > 0) & (self.share < 1)

    def compute_tolerance(self) -> np.ndarray:
        """Return 1 / VIF per evaluator and trait: the share of its variance not explained by the other traits."""
        inflation = np.einsum("nkk->nk", self.gram) * np.einsum("nkk->nk", self.inverse)
        return 1 / np.where(self.varies, inflation, 1)
