"""Step 4 of the paper's Algorithm 1: DoubleML's partially linear model for one evaluator."""

import warnings
from dataclasses import dataclass
from math import nan
from typing import TYPE_CHECKING

import numpy as np
from sklearn import config_context

from hcf_spark.methods.paper.learners import Learners

if TYPE_CHECKING:
    from doubleml import DoubleMLPLR

Splits = list[list[tuple[np.ndarray, np.ndarray]]]  # by repetition and fold: training rows, test rows


@dataclass(frozen=True)
class EvaluatorData:
    """One evaluator's ratings, with the features of each rated item."""

    evaluator: int
    rating: np.ndarray
    treated: np.ndarray
    evaluator_factors: np.ndarray
    item_factors: np.ndarray
    controls: np.ndarray

    def build_features(self) -> np.ndarray:
        evaluator_factors = np.tile(self.evaluator_factors, (len(self.rating), 1))
        return np.hstack([evaluator_factors, self.item_factors, self.controls], dtype=float)


@dataclass(frozen=True)
class RandomDraw:
    """All random choices of one fit."""

    rows: np.ndarray  # row indices; a bootstrap replication repeats some
    splits: Splits  # of positions in `rows`
    learners: Learners


@dataclass(frozen=True)
class DmlResult:
    """The numbers are NaN when there is a `failure`."""

    theta: float = nan
    se: float = nan
    overlap: float = nan  # share of the trait's variance not explained by the features
    confounding_scale: float = nan  # sd of the rating's residual over sd of the trait's
    failure: str | None = None


@dataclass(frozen=True)
class PartiallyLinearModel:
    """rating = theta·treated + g(features) + noise, cross-fitted. Deterministic given seed and evaluator."""

    learners: Learners
    folds: int = 5
    repetitions: int = 1
    seed: int = 0

    def fit(self, data: EvaluatorData, replication: int | None = None) -> DmlResult:
        """Return the estimate from the ratings, or from bootstrap `replication` of them."""
        from doubleml import DoubleMLData, DoubleMLPLR  # slow import, which only the kernels need

        try:
            draw = self.draw(data, replication)
            rating, treated = data.rating[draw.rows], data.treated[draw.rows].astype(float)
            # The learners are already validated; scikit-learn would validate every tree again.
            with warnings.catch_warnings(action="ignore"), config_context(skip_parameter_validation=True):
                dml_data = DoubleMLData.from_arrays(data.build_features()[draw.rows], rating, treated)
                model = DoubleMLPLR(dml_data, *draw.learners, draw_sample_splitting=False)
                model.set_sample_splitting(draw.splits)
                return _extract_result(model.fit(), rating, treated)
        except Exception as error:  # a learner may raise anything, and must not stop the other evaluators
            return DmlResult(failure=f"{type(error).__name__}: {error}")

    def draw(self, data: EvaluatorData, replication: int | None = None) -> RandomDraw:
        rng = np.random.default_rng(
            [self.seed, data.evaluator, 0 if replication is None else 1 + replication]
        )
        rows = np.arange(len(data.rating))
        if replication is not None:
            strata = [rows[data.treated == value] for value in (False, True)]
            rows = np.concatenate([rng.choice(stratum, len(stratum)) for stratum in strata])
        splits = [self._draw_folds(rows, rng) for _ in range(self.repetitions)]
        return RandomDraw(rows, splits, self.learners.with_seed(int(rng.integers(2**31))))

    def _draw_folds(self, rows: np.ndarray, rng: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray]]:
        """Draw unstratified folds, as DoubleML does, keeping bootstrap duplicates of a row in one fold."""
        distinct, inverse = np.unique(rows, return_inverse=True)
        if len(distinct) < self.folds:
            raise ValueError(f"{len(distinct)} ratings cannot fill {self.folds} folds")
        fold = rng.permutation(len(distinct))[inverse] % self.folds
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(self.folds)]


def _extract_result(model: "DoubleMLPLR", rating: np.ndarray, treated: np.ndarray) -> DmlResult:
    theta, se = float(model.coef[0]), float(model.se[0])
    if not (np.isfinite(theta) and 0 < se < np.inf):
        raise ValueError(f"theta is {theta}, with standard error {se}")
    trait_residual = treated[:, None] - model.predictions["ml_m"][..., 0]
    rating_residual = rating[:, None] - model.predictions["ml_l"][..., 0] - theta * trait_residual
    variance = np.mean(trait_residual**2)
    return DmlResult(
        theta, se, min(variance / treated.var(), 1.0), np.sqrt(np.mean(rating_residual**2) / variance)
    )
