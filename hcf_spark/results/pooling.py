"""A group's theta: the weighted mean of its members' thetas, relative to the other groups of its market.

A group mean is precise enough to expose small errors in a zero that was fitted on high-count evaluators.
"""

from dataclasses import replace

import numpy as np

from hcf_spark.methods.calibrated.blocs import MIN_MAJORITY_SHARE
from hcf_spark.methods.estimates import GroupMembers
from hcf_spark.stats.records import Record

_MAX_WEIGHT = 5.0  # caps the influence of a high-count evaluator
_MAX_NULL_Z = 3.0  # standard deviations from zero
_PASSES = 10


class GroupMeans(Record):
    """A row per group."""

    weight: np.ndarray
    theta: np.ndarray
    own_variance: np.ndarray
    zero_variance: np.ndarray
    dof: np.ndarray
    unit: np.ndarray


def build_member_terms(members: GroupMembers) -> np.ndarray:
    """Return per-member sufficient statistics, whose sums give the mean of any set of members.

    Weights depend on counts only: estimated variances correlate with the ratings, and would bias the mean.
    """
    w = 1 / (1 / members.n_treated + 1 / (members.n - members.n_treated) + 1 / _MAX_WEIGHT)
    theta = members.theta
    sparsity = members.n**-0.5
    own_variance = members.variance - np.square(members.shared_error).sum(1)
    by_weight = [theta, members.unit, sparsity, sparsity**2, sparsity * theta]
    by_square = [np.ones(len(w)), theta, theta**2, own_variance]
    return w[:, None] * np.column_stack([np.ones(len(w)), *by_weight, *(w * by_square), members.shared_error])


def compute_group_means(sums: np.ndarray) -> GroupMeans:
    """Return group means against a fixed zero, with the larger of the empirical and model-based variance."""
    weight, (theta, unit, _, _, _, w, w_theta, w_theta2, w_own) = sums[:, 0], (sums[:, 1:10] / sums[:, :1]).T
    members = weight / w
    dof = np.maximum(members - 1, 1)
    scatter = (w_theta2 - 2 * theta * w_theta + theta**2 * w) * members / dof
    return GroupMeans(
        weight,
        theta,
        np.maximum(scatter, w_own) / weight,
        np.square(_average_shared_error(sums)).sum(1),
        dof,
        unit,
    )


def compare_group_means(sums: np.ndarray) -> GroupMeans:
    """Return group means relative to the null groups, which must hold `MIN_MAJORITY_SHARE` of the weight.

    The null groups' residual variance `tau_squared` is added to every group's, as group-level confounding.
    """
    means = compute_group_means(sums)
    sparsity, slope, slope_variance = _regress_on_sparsity(sums, means)
    theta, variance = means.theta - slope * sparsity, means.own_variance
    smoothed_variance = np.mean(variance * means.weight) / means.weight
    order = np.argsort(theta)
    zero = theta[order][np.searchsorted(means.weight[order].cumsum(), means.weight.sum() / 2)]
    tau_squared = 0.0
    for _ in range(_PASSES):
        distance = np.abs(theta - zero) / np.sqrt(variance + tau_squared)
        nearest = np.argsort(distance)
        majority_distance = distance[nearest][
            np.searchsorted(means.weight[nearest].cumsum(), MIN_MAJORITY_SHARE * means.weight.sum())
        ]
        share = (distance <= max(majority_distance, _MAX_NULL_Z)) / (smoothed_variance + tau_squared)
        share /= share.sum()
        zero, dof_share = share @ theta, share @ (1 - share)
        tau_squared = (
            max(share @ ((theta - zero) ** 2 - (1 - share) * variance) / dof_share, 0)
            if dof_share > 1e-9
            else 0
        )
    # Leave each group out of its own zero, unless it has all the weight.
    one_minus_leverage = np.where(share < 1 - 1e-9, 1 - share, 1)
    peer_variance = (
        share**2 @ (variance + tau_squared) - share**2 * (variance + tau_squared)
    ) / one_minus_leverage**2
    shared_contrast = (
        _average_shared_error(sums) - share @ _average_shared_error(sums)
    ) / one_minus_leverage[:, None]
    own_variance = (
        variance + tau_squared + (sparsity - share @ sparsity) ** 2 * (slope_variance + slope**2 / 4)
    )
    zero_variance = peer_variance + np.square(shared_contrast).sum(1)
    dof = (own_variance + zero_variance) ** 2 / (
        variance**2 / means.dof + tau_squared**2 / np.maximum(np.count_nonzero(share) - 1, 1)
    )
    return replace(
        means,
        theta=(theta - zero) / one_minus_leverage,
        own_variance=own_variance,
        zero_variance=zero_variance,
        dof=dof,
    )


def _average_shared_error(sums: np.ndarray) -> np.ndarray:
    return sums[:, 10:] / sums[:, :1]


def _regress_on_sparsity(sums: np.ndarray, means: GroupMeans) -> tuple[np.ndarray, float, float]:
    """Return each group's mean 1/√(rating count), and the within-group slope of theta on it with its variance."""
    _, _, _, sparsity, sparsity2, sparsity_theta = sums[:, :6].T
    noise = float(np.mean(means.own_variance * means.weight))
    squares = (
        sparsity2 - sparsity**2 / means.weight
    ).sum() + 1  # ridge prior: a slope on the order of the noise sd
    return sparsity / means.weight, (sparsity_theta - sparsity * means.theta).sum() / squares, noise / squares
