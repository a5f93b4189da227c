"""Batched ridge regressions with a shared normal prior, estimated by empirical Bayes."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import pyarrow as pa

from hcf_spark.stats.ragged import Groups, matvec
from hcf_spark.stats.records import Record


class Moments(Record):
    """X'X, X'y, y'y and the degrees of freedom of each regression."""

    gram: np.ndarray
    xy: np.ndarray
    yy: np.ndarray
    dof: np.ndarray


@dataclass(frozen=True)
class Prior:
    """Coefficients ~ N(mean, cov), and errors of variance `noise`."""

    mean: np.ndarray
    cov: np.ndarray
    noise: float

    @property
    def penalty(self) -> np.ndarray:
        return self.noise * np.linalg.inv(self.cov)


def compute_moments(
    groups: Groups, x: np.ndarray, y: np.ndarray, indices: np.ndarray | None = None
) -> Moments:
    """Return the moments of each group's regression of `y` on `x`, or on `x[indices]`."""
    width = x.shape[1]
    gram, xy = np.zeros((groups.size, width, width)), np.zeros((groups.size, width))
    for stack in groups.stacks(width):
        design = stack.take(x, indices)
        gram[stack.members] = design.mT @ design
        xy[stack.members] = matvec(design.mT, stack.take(y))
    return Moments(gram, xy, groups.sum(np.square(y, dtype=float)), groups.counts)


def fit_prior(sample: Moments, steps: int = 30, start: Prior | None = None) -> Prior:
    """Return the maximum marginal likelihood prior after `steps` EM iterations."""
    prior = start or initialize_prior(sample)
    grams = np.array_split(sample.gram, pa.cpu_count())
    with ThreadPoolExecutor(len(grams)) as pool:  # the inversions are most of the time
        for _ in range(steps):
            inverses = pool.map(
                lambda gram, penalty: np.linalg.inv(gram + penalty), grams, repeat(prior.penalty)
            )
            prior = _run_em_step(sample, prior, np.concatenate(list(inverses)))
    return prior


def initialize_prior(sample: Moments) -> Prior:
    """Return a prior under which the columns explain half of the variance, in equal parts."""
    rows, width = max(sample.dof.sum(), 1), sample.xy.shape[1]
    noise = sample.yy.sum() / rows or 1.0
    column_variance = np.einsum("nii->i", sample.gram) / rows
    cov = np.diag(0.5 * noise / width / np.maximum(column_variance, 1e-9 * (column_variance.max() or 1.0)))
    return Prior(np.zeros(width), cov, noise)


def _run_em_step(sample: Moments, prior: Prior, inverse: np.ndarray) -> Prior:
    """`inverse` is that of each regression's Gram matrix plus the prior's penalty."""
    coef = matvec(inverse, sample.xy + prior.penalty @ prior.mean)
    mean = coef.mean(0)
    cov = (coef - mean).T @ (coef - mean) / len(coef) + prior.noise * inverse.mean(0)
    squares = sample.yy.sum() + np.vdot(coef, matvec(sample.gram, coef) - 2 * sample.xy)
    noise = (squares + prior.noise * np.vdot(sample.gram, inverse)) / max(sample.dof.sum(), 1)
    return Prior(mean, cov, max(noise, 0.1 * prior.noise))  # the floor prevents division by zero
