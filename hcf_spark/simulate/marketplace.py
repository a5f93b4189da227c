"""A marketplace of any size: 1–5 stars, skewed activity and popularity, and selection on taste.

Treated items differ from the rest in quality and in style, so naive gaps are confounded. Evaluators come
in chunks that depend on the design alone, each with its own random stream, so the table does not depend
on the number of threads or Spark partitions.
"""

from dataclasses import dataclass
from functools import lru_cache, partial
from math import ceil, isfinite
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import ndtr

from hcf_spark.simulate.world import World, require

_TREATED_SHARE = 0.3
_QUALITY_GAP = 0.2
_STYLE_GAP = 0.8  # in the first two dimensions
_MATCH_SD = 0.6
_STAR_THRESHOLDS = np.array([1.5, 2.5, 3.5, 4.5])
_CHUNK_RATINGS = 250_000
_MAX_SAMPLING_ROUNDS = 60


@dataclass(frozen=True)
class Marketplace:
    seed: int = 0
    ratings: int = 270_000
    evaluators: int = 3_000
    items: int = 2_000
    biased: float = 0.1  # share of the evaluators
    effect: float = -0.7  # in stars, before rounding and clipping; the true theta is the effect after both
    activity_skew: float = 0.9  # sd of log ratings per evaluator; near 2, most have a handful
    popularity_skew: float = 1.0  # sd of an item's log probability of being sampled
    dimensions: int = 6  # of taste
    regions: int = 10  # groups of evaluators
    region_effect: float = 0.0  # further bias of everyone in region 0

    def __post_init__(self) -> None:
        require(self.seed >= 0, "`seed` cannot be negative")
        require(min(self.evaluators, self.items) >= 2, "`evaluators` and `items` must be at least 2")
        require(min(self.dimensions, self.regions) >= 1, "`dimensions` and `regions` must be at least 1")
        require(0 <= self.biased <= 1, "`biased` is a share of the evaluators: give 0 to 1")
        require(isfinite(self.effect + self.region_effect), "`effect` must be a finite number")
        for skew in (self.activity_skew, self.popularity_skew):
            require(0 <= skew <= 3, "`activity_skew` and `popularity_skew` must be from 0 to 3")
        max_count = self.evaluators * self.items // 2
        require(
            self.evaluators <= self.ratings <= max_count,
            f"{self.evaluators:,} evaluators and {self.items:,} items allow {self.evaluators:,} to {max_count:,} "
            f"ratings, not {self.ratings:,}: change one of the three",
        )

    @property
    def chunk_count(self) -> int:
        return min(ceil(self.ratings / _CHUNK_RATINGS), self.evaluators)

    def world(self) -> World:
        """Return the whole table in memory."""
        chunks = [self.generate_chunk(index) for index in range(self.chunk_count)]
        return World(
            pd.concat([chunk.ratings for chunk in chunks], ignore_index=True),
            pd.concat([chunk.truth for chunk in chunks], ignore_index=True),
        )

    def generate_chunk(self, index: int) -> World:
        rng = np.random.default_rng([self.seed, 1, index])
        ids = np.arange(*(self.evaluators * edge // self.chunk_count for edge in (index, index + 1)))
        catalogue = _draw_catalogue(self.seed, self.items, self.dimensions)
        population = self._draw_population(len(ids), rng)
        evaluator, item = self._draw_pairs(population.factors, catalogue, rng)
        treated = catalogue.treated[item]
        match = _compute_match(population.factors, catalogue, evaluator, item)
        unbiased = population.intercept[evaluator] + catalogue.quality[item] + match
        noise = population.noise[evaluator] * rng.normal(size=len(evaluator))
        rating = np.clip(np.rint(unbiased + population.effect[evaluator] * treated + noise), 1, 5)
        ratings = pd.DataFrame({"evaluator": ids[evaluator], "item": catalogue.id[item], "rating": rating})
        theta = _compute_true_theta(population, evaluator, unbiased, treated)
        return World(
            ratings.assign(treated=treated.astype(np.int64), region=population.region[evaluator]),
            pd.DataFrame({"evaluator": ids, "theta": theta, "region": population.region}),
        )

    def _draw_population(self, count: int, rng: np.random.Generator) -> "_Population":
        region = rng.integers(self.regions, size=count)
        is_biased = rng.permutation(count) + rng.random() < self.biased * count
        return _Population(
            factors=rng.normal(0, _MATCH_SD / self.dimensions**0.5, (count, self.dimensions)).astype("f4"),
            intercept=rng.normal(3.4, 0.4, count),
            noise=rng.uniform(0.5, 1.0, count),
            effect=self.effect * is_biased + self.region_effect * (region == 0),
            region=region,
        )

    def _draw_rating_counts(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return log-normal rating counts whose mean is `ratings` / `evaluators`."""
        mean = self.ratings / self.evaluators
        max_count = min(self.items, max(self.items // 3, ceil(1.5 * mean)))
        deviations = self.activity_skew * rng.normal(size=count)

        def compute_counts(intercept: float) -> np.ndarray:
            return np.clip(np.exp(intercept + deviations), 1, max_count)

        intercept = brentq(lambda intercept: compute_counts(intercept).mean() - mean, -60, 60, xtol=1e-6)
        return np.floor(compute_counts(intercept) + rng.random(count)).astype(np.int64)

    def _draw_pairs(
        self, factors: np.ndarray, catalogue: "_Catalogue", rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return distinct evaluator-item pairs. Each is a logit choice between two items sampled by popularity."""
        missing = self._draw_rating_counts(len(factors), rng)
        pairs, complete = np.empty(0, np.int64), []
        for _ in range(_MAX_SAMPLING_ROUNDS):
            evaluator = np.repeat(np.arange(len(factors)), missing)
            first, second = self._sample_items(len(evaluator), rng), self._sample_items(len(evaluator), rng)
            utility = partial(_compute_match, factors, catalogue, evaluator)
            item = np.where(utility(first) - utility(second) > rng.logistic(size=len(first)), first, second)
            pairs = np.sort(np.concatenate([pairs, evaluator * self.items + item]))
            repeated = np.diff(pairs, prepend=-1) == 0
            missing = np.bincount(pairs[repeated] // self.items, minlength=len(factors))
            pairs = pairs[~repeated]
            done = missing[pairs // self.items] == 0
            complete.append(pairs[done])
            pairs = pairs[~done]
            if not missing.any():
                break
        return np.divmod(np.sort(np.concatenate([*complete, pairs])), self.items)

    def _sample_items(self, count: int, rng: np.random.Generator) -> np.ndarray:
        # Items are sorted by log-normal popularity, and a size-biased log-normal is a shifted one.
        quantile = ndtr(rng.normal(self.popularity_skew, 1, count))
        return np.minimum(quantile * self.items, self.items - 1).astype(np.int64)


class _Catalogue(NamedTuple):
    id: np.ndarray
    treated: np.ndarray
    quality: np.ndarray
    style: np.ndarray


class _Population(NamedTuple):
    factors: np.ndarray
    intercept: np.ndarray
    noise: np.ndarray
    effect: np.ndarray
    region: np.ndarray


@lru_cache(maxsize=1)
def _draw_catalogue(seed: int, items: int, dimensions: int) -> _Catalogue:
    rng = np.random.default_rng([seed, 0])
    treated = rng.random(items) < _TREATED_SHARE
    style = rng.standard_normal((items, dimensions), dtype=np.float32)
    style[treated, :2] += _STYLE_GAP
    return _Catalogue(rng.permutation(items), treated, rng.normal(_QUALITY_GAP * treated, 0.5), style)


def _compute_match(
    factors: np.ndarray, catalogue: _Catalogue, evaluator: np.ndarray, item: np.ndarray
) -> np.ndarray:
    return np.einsum("nd,nd->n", factors.take(evaluator, axis=0), catalogue.style.take(item, axis=0))


def _compute_true_theta(
    population: _Population, evaluator: np.ndarray, unbiased: np.ndarray, treated: np.ndarray
) -> np.ndarray:
    """Return the expected change in each evaluator's treated ratings, or control ratings if there are none."""
    count = len(population.effect)
    has_treated = np.bincount(evaluator, treated, count) > 0
    rows = (population.effect[evaluator] != 0) & (treated | ~has_treated[evaluator])
    evaluator, margin = evaluator[rows], unbiased[rows, None] - _STAR_THRESHOLDS
    effect, noise = population.effect[evaluator, None], population.noise[evaluator, None]
    change = (ndtr((margin + effect) / noise) - ndtr(margin / noise)).sum(axis=1)
    return np.bincount(evaluator, change, count) / np.maximum(np.bincount(evaluator, minlength=count), 1)
