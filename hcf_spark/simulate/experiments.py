"""Experiments with known bias: a correspondence study of employers, and judges who score each item twice."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from hcf_spark.simulate.world import World, compute_probabilities, require


@dataclass(frozen=True)
class _Experiment:
    seed: int = 0
    evaluators: int = 2
    biased: float = 0.0  # share of the evaluators
    effect: float = 0.0

    def __post_init__(self) -> None:
        require(self.seed >= 0, "`seed` cannot be negative")
        require(self.evaluators >= 1, "`evaluators` must be at least 1")
        require(0 <= self.biased <= 1, "`biased` is a share of the evaluators: give 0 to 1")
        require(bool(np.isfinite(self.effect)), "`effect` must be a finite number")

    def draw_biases(self, rng: np.random.Generator) -> np.ndarray:
        return np.where(
            rng.permutation(self.evaluators) < round(self.biased * self.evaluators), self.effect, 0.0
        )


@dataclass(frozen=True)
class Correspondence(_Experiment):
    """Each firm's jobs get several applications, some treated at random. The rating is 1 for a callback."""

    evaluators: int = 100
    biased: float = 0.3
    effect: float = -0.8  # in log odds; the true theta is the difference in callback rates
    jobs: int = 100  # per firm
    applications: int = 8  # per job
    treated_applications: int = 4
    callback_rate: float = 0.25  # of control applications

    def world(self) -> World:
        rng, shape = np.random.default_rng(self.seed), (self.evaluators, self.jobs, 1)
        bias = self.draw_biases(rng)[:, None, None]
        control_rate = compute_probabilities(
            rng.normal(size=bias.shape) + 2 * rng.normal(size=shape), self.callback_rate
        )
        treated_rate = np.where(bias, expit(np.log(control_rate / (1 - control_rate)) + bias), control_rate)
        treated = rng.random((*shape[:2], self.applications)).argsort() < self.treated_applications
        callback = rng.random(treated.shape) < np.where(treated, treated_rate, control_rate)
        item = np.arange(treated.size)
        job = item // self.applications
        ratings = {
            "evaluator": job // self.jobs,
            "item": item,
            "rating": callback.ravel().astype(int),
            "treated": treated.ravel().astype(int),
            "job": job,
        }
        truth = {"evaluator": np.arange(self.evaluators), "theta": (treated_rate - control_rate).mean((1, 2))}
        return World(pd.DataFrame(ratings), pd.DataFrame(truth))


@dataclass(frozen=True)
class Paired(_Experiment):
    """Each judge scores each item with and without the trait, on a scale of about 0 to 10. A few scores are missing."""

    evaluators: int = 30
    biased: float = 0.7
    effect: float = 0.15
    items: int = 300

    def world(self) -> World:
        require(self.items >= 2, "`items` must be at least 2")
        rng, shape = np.random.default_rng(self.seed), (self.evaluators, self.items)
        theta = self.draw_biases(rng)
        opinion = rng.normal(5, 1.2, self.items) + rng.normal(0, 0.8, shape)
        noise_sd = 0.5 * rng.lognormal(0, 0.25, self.evaluators)
        evaluator, item, treated = np.nonzero(rng.random((*shape, 2)) < 0.97)
        rating = rng.normal(opinion[evaluator, item] + theta[evaluator] * treated, noise_sd[evaluator]).round(
            1
        )
        return World(
            pd.DataFrame({"evaluator": evaluator, "item": item, "rating": rating, "treated": treated}),
            pd.DataFrame({"evaluator": np.arange(self.evaluators), "theta": theta}),
        )
