"""A synthetic trait that is confounded with real quality and taste, and known bias to add to real ratings."""

from dataclasses import dataclass

import numpy as np

from hcf_spark.simulate.world import compute_probabilities

STYLES = 4  # dimensions of style that the trait follows
_GROUP_COUNT = 16  # evaluator groups of a pair-level trait, such as countries; each has a style direction
_STRENGTH = 1.5  # log-odds of the trait per standard deviation of quality and style


@dataclass(frozen=True)
class Planting:
    seed: int
    treated_share: float
    pair_level: bool
    effects: tuple[float, ...]  # in rating units; assigned to the biased evaluators in rotation
    biased: float  # share of the evaluators

    def draw_trait(
        self, quality: np.ndarray, style: np.ndarray, item: np.ndarray, rater_code: np.ndarray, stream: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return, per rating, the trait and the item's projection on the trait's style direction."""
        directions = np.random.default_rng(self.seed).normal(size=(_GROUP_COUNT, STYLES))
        groups = np.random.default_rng(self.seed).integers(_GROUP_COUNT, size=1009)
        group = groups[rater_code % len(groups)] * self.pair_level
        style_score = _standardize((style @ directions.T)[item, group])
        log_odds = _STRENGTH * _standardize(_standardize(quality[item]) + style_score)
        rng = np.random.default_rng([self.seed, stream])
        uniform = rng.random(len(item)) if self.pair_level else rng.random(len(quality))[item]
        return uniform < compute_probabilities(log_odds, self.treated_share), style_score

    def draw_bias(self, eligible: np.ndarray, preference: np.ndarray | None, stream: int) -> np.ndarray:
        """Return each evaluator's theta. With `preference`, the biased are those for whom it is lowest."""
        rng = np.random.default_rng([self.seed, stream, 1])
        order = rng.permutation(np.flatnonzero(eligible))
        if preference is not None:
            order = order[np.argsort(preference[order], kind="stable")]
        count = int(self.biased * len(order) + rng.random())
        theta = np.zeros(len(eligible))
        theta[order[:count]] = rng.permutation(np.resize(rng.permutation(self.effects), count))
        return theta


def _standardize(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1.0) if len(values) else values
