"""Alternating least squares in memory, on MLlib's loss:

    Σ (rating − user · item)² + penalty × Σ (rating count of a user or item) × |its factors|²

Each half-iteration improves every ridge regression by warm-started, preconditioned conjugate gradients.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from hcf_spark.stats.ragged import Groups, Stack

_TOLERANCE = 1e-4  # share of a half-iteration's possible decrease in the loss that may be left to the next
_BATCH_CELLS = 1_000_000  # of the gathered design matrices, which should stay in the CPU's cache
_EPSILON = np.finfo(np.float32).tiny


@dataclass(frozen=True)
class AlsParameters:
    rank: int
    penalty: float
    iterations: int
    seed: int


class FittedFactors(NamedTuple):
    ids: np.ndarray
    factors: np.ndarray


def fit_als(
    user: np.ndarray, item: np.ndarray, rating: np.ndarray, parameters: AlsParameters, thread_count: int = 1
) -> tuple[FittedFactors, FittedFactors]:
    """Return the factors of users and of items, whose ids are small non-negative integers.

    Like MLlib, it starts from random users of unit length. `thread_count` does not affect the result.
    """
    rating = rating.astype(np.float32, copy=False)
    with ThreadPoolExecutor(thread_count) as pool:
        # Threads that only wait for each other's interpreter lock would slow a small fit down.
        apply = pool.map if len(rating) * parameters.rank > _BATCH_CELLS else map
        users, items = apply(partial(_Regressions, parameters, rating), (user, item), (item, user))
        start = np.random.default_rng(parameters.seed).standard_normal(
            (len(users.ids), parameters.rank), "f4"
        )
        users.factors[users.ids] = start / np.linalg.norm(start, axis=1, keepdims=True)
        for own, other in [(items, users), (users, items)] * parameters.iterations:
            list(apply(partial(own.update_batch, other.factors, other.build_preconditioner()), own.batches))
    return FittedFactors(users.ids, users.factors[users.ids]), FittedFactors(
        items.ids, items.factors[items.ids]
    )


class _Batch(NamedTuple):
    """Regressions that are updated together, in stacks of about equal rating counts."""

    ids: np.ndarray
    ridge: np.ndarray
    slices: list[slice]  # of `ids`, by stack
    other_ids: list[np.ndarray]  # by stack; -1 for padding
    ratings: list[np.ndarray]


class _Regressions:
    """The ridge regressions of all users on item factors, or of all items on user factors."""

    def __init__(
        self, parameters: AlsParameters, rating: np.ndarray, own_id: np.ndarray, other_id: np.ndarray
    ) -> None:
        groups, rank = Groups(own_id, own_id.max(initial=-1) + 1), parameters.rank
        self.ids, self.penalty = np.flatnonzero(groups.counts), parameters.penalty
        self.rating_share = np.append(groups.counts / max(len(rating), 1), 0).astype(np.float32)
        self.factors = np.zeros((groups.size + 1, rank), np.float32)  # padding reads the last row's zeros

        def build_batch(stacks: list[Stack]) -> _Batch:
            ids = np.concatenate([stack.members for stack in stacks])
            bounds = np.cumsum([0, *(len(stack.members) for stack in stacks)])
            return _Batch(
                ids,
                (self.penalty * groups.counts[ids, None]).astype(np.float32),
                list(map(slice, bounds, bounds[1:])),
                [np.where(stack.real, other_id[stack.rows], -1).astype(np.int32) for stack in stacks],
                [rating[stack.rows, None] for stack in stacks],
            )

        stacks = list(groups.stacks(rank))
        batch_indices = iter(np.cumsum([stack.rows.size * rank for stack in stacks]) // _BATCH_CELLS)
        self.batches = [
            build_batch(list(batch)) for _, batch in groupby(stacks, lambda _: next(batch_indices))
        ]

    def build_preconditioner(self) -> np.ndarray:
        """Return the inverse of the mean system per rating, which each regression on these factors resembles."""
        mean_gram = (self.factors.T * self.rating_share) @ self.factors
        return np.linalg.inv(mean_gram + self.penalty * np.eye(len(mean_gram))).astype(np.float32)

    def update_batch(self, other_factors: np.ndarray, preconditioner: np.ndarray, batch: _Batch) -> None:
        designs = [other_factors.take(ids, axis=0, mode="wrap") for ids in batch.other_ids]

        def predict(vectors: np.ndarray) -> list[np.ndarray]:
            return [
                design @ vectors[rows, :, None] for design, rows in zip(designs, batch.slices, strict=True)
            ]

        def project(values: list[np.ndarray]) -> np.ndarray:
            return np.concatenate([own.mT @ design for own, design in zip(values, designs, strict=True)])[
                :, 0
            ]

        factors = self.factors[batch.ids]
        residual = project(list(map(np.subtract, batch.ratings, predict(factors)))) - batch.ridge * factors
        direction = residual @ preconditioner
        norm = np.vecdot(residual, direction, keepdims=True)
        target = _TOLERANCE * np.sum(norm / batch.ridge)  # the sum is about proportional to the excess loss
        for _ in range(len(preconditioner)):
            product = project(predict(direction)) + batch.ridge * direction
            step_size = norm / (np.vecdot(direction, product, keepdims=True) + _EPSILON)
            factors += step_size * direction
            residual -= step_size * product
            preconditioned = residual @ preconditioner
            previous_norm, norm = norm, np.vecdot(residual, preconditioned, keepdims=True)
            if np.sum(norm / batch.ridge) <= target:
                break
            direction = preconditioned + norm / (previous_norm + _EPSILON) * direction
        self.factors[batch.ids] = factors
