"""The paper's simulated labour market: employers rate applicants, half of whom have the trait.

    rating = 5·cos(applicant, employer) + theta·treated + noise,  rescaled to 0–1

Each component has its own random stream, so designs with one seed differ only by their parameters.
"""

from dataclasses import dataclass
from enum import IntEnum, auto
from math import isfinite
from typing import NamedTuple

import numpy as np
import pandas as pd

from hcf_spark.simulate.world import World, compute_probabilities, require

DIMENSIONS = 10
SHIFTED_DIMENSIONS = 3
CLUSTERS = 100
MATCH_WEIGHT = 5.0
MAX_PAIRS = 50_000_000  # every pair is held in memory


class Selection(NamedTuple):
    """Log-odds that a pair is observed (Table 6), and the unobserved confounder's effect on its rating."""

    match: float
    treatment: float = 0.0
    confounder: float = 0.0
    confounder_in_rating: float = 0.0


SELECTION_CASES = {1: Selection(0.5), 2: Selection(0.5, 0.3), 3: Selection(0.5, 0.3, 0.4, 0.5)}


class _Stream(IntEnum):
    APPLICANTS = auto()
    EMPLOYERS = auto()
    RATINGS = auto()


@dataclass(frozen=True)
class Latent:
    """The latent variables of a design. `theta` is in standard deviations of the noise."""

    characteristics: np.ndarray
    treated: np.ndarray
    centres: np.ndarray  # with separate clusters, the first half are the control applicants'
    preferences: np.ndarray
    theta: np.ndarray


@dataclass(frozen=True)
class Labour:
    """The defaults are the paper's main design (Table 3)."""

    seed: int = 0
    shift: float = 0.5  # of treated applicants; ignored with `separate_clusters`
    separate_clusters: bool = False
    selection: int | None = None  # a case of Table 6
    biased: float = 1.0  # share of the employers
    evaluators: int = 100
    items: int = 10_000
    density: float | None = None  # share of pairs observed: 0.2, or 0.1 with selection

    def __post_init__(self) -> None:
        require(self.seed >= 0, "`seed` cannot be negative")
        require(isfinite(self.shift), "`shift` must be a finite number")
        require(self.selection in (None, *SELECTION_CASES), "`selection` must be 1, 2 or 3")
        require(0 <= self.biased <= 1, "`biased` is a share of the evaluators: give 0 to 1")
        require(min(self.evaluators, self.items) >= 2, "`evaluators` and `items` must be at least 2")
        require(0 < self._density < 1, "`density` is a share of the pairs: give more than 0 and less than 1")
        require(
            self._density * self.evaluators * self.items >= 20,
            "this design would have under 20 ratings: raise `evaluators`, `items` or `density`",
        )
        require(
            self.evaluators * self.items <= MAX_PAIRS,
            f"the paper's designs allow {MAX_PAIRS:,} evaluators × items: for more, use the marketplace",
        )

    def latent(self) -> Latent:
        rng = self._create_rng(_Stream.APPLICANTS)
        treated = (np.arange(self.items) >= self.items // 2).astype(int)
        centres = rng.uniform(-1, 1, (CLUSTERS, DIMENSIONS))
        scatter = rng.normal(size=(self.items, DIMENSIONS))
        if self.separate_clusters:
            cluster = rng.integers(CLUSTERS // 2, size=self.items) + CLUSTERS // 2 * treated
            characteristics = centres[cluster] + 0.15 * scatter
        else:
            characteristics = rng.choice(centres, self.items) + 0.1 * scatter
            characteristics[treated == 1, :SHIFTED_DIMENSIONS] += self.shift
        return Latent(characteristics, treated, centres, *self._draw_employers())

    def world(self) -> World:
        latent, rng = self.latent(), self._create_rng(_Stream.RATINGS)
        match = MATCH_WEIGHT * _normalize_rows(latent.preferences) @ _normalize_rows(latent.characteristics).T
        confounder, noise = rng.normal(size=(2, *match.shape))
        selection = SELECTION_CASES[self.selection] if self.selection else Selection(0.0)
        log_odds = (
            selection.match * match + selection.treatment * latent.treated + selection.confounder * confounder
        )
        observed = rng.random(match.shape) < compute_probabilities(log_odds, self._density)
        bias = np.outer(latent.theta, latent.treated)
        rating = (match + bias + selection.confounder_in_rating * confounder + noise)[observed]
        evaluator, item = np.nonzero(observed)
        span = np.ptp(rating)
        ratings = {"evaluator": evaluator, "item": item, "rating": (rating - rating.min()) / span}
        return World(
            pd.DataFrame({**ratings, "treated": latent.treated[item]}),
            pd.DataFrame({"evaluator": np.arange(self.evaluators), "theta": latent.theta / span}),
        )

    @property
    def _density(self) -> float:
        return (0.1 if self.selection else 0.2) if self.density is None else self.density

    def _draw_employers(self) -> tuple[np.ndarray, np.ndarray]:
        rng = self._create_rng(_Stream.EMPLOYERS)
        preferences = rng.uniform(-1, 1, (self.evaluators, DIMENSIONS))
        theta = rng.normal(size=self.evaluators)
        theta[rng.permutation(self.evaluators)[round(self.biased * self.evaluators) :]] = 0
        return preferences, theta

    def _create_rng(self, stream: _Stream) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream])


def _normalize_rows(points: np.ndarray) -> np.ndarray:
    return points / np.linalg.norm(points, axis=1, keepdims=True)
