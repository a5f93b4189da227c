"""The output of both estimators, and the input of step 6."""

from dataclasses import dataclass

import numpy as np

from hcf_spark.engine.interface import PartitionedDataset
from hcf_spark.stats.als import AlsParameters
from hcf_spark.stats.records import Record
from hcf_spark.summary import Bloc, Market, Zero


class Thetas(Record):
    """One row per fitted (evaluator, trait), including evaluators with too few ratings to be tested."""

    local_index: np.ndarray  # in the partition
    trait: np.ndarray
    status: np.ndarray
    theta: np.ndarray
    se: np.ndarray
    dof: np.ndarray
    overlap: np.ndarray
    confounding_scale: np.ndarray
    unit: np.ndarray  # rating units per unit of the model scale; see dataset.scale
    decided: np.ndarray  # whether their market's zero is identified
    half: np.ndarray
    raw_theta: np.ndarray | None = None
    taste_gap: np.ndarray | None = None
    held_out_sse: np.ndarray | None = None
    noise: np.ndarray | None = None  # variance of a rating
    sampling_variance: np.ndarray | None = None  # the part of `se`² that more ratings would reduce
    scale_moments: np.ndarray | None = None  # see stats.inference.compute_scale_moments
    change_p: np.ndarray | None = None
    changed_at: np.ndarray | None = None


class RatingWeights(Record):
    """One row per rating of the evaluators in `Thetas`, in evaluator-partition order."""

    weight: np.ndarray  # in the raw gap
    error: np.ndarray  # residual of the fit, which includes the bias


class GroupMembers(Record):
    """The evaluators who can be pooled in a group, on the model scale."""

    local_index: np.ndarray
    market: np.ndarray
    n: np.ndarray
    n_treated: np.ndarray
    theta: np.ndarray
    variance: np.ndarray
    shared_error: np.ndarray  # see calibrated.meta_regression.AdjustedGaps
    unit: np.ndarray
    decided: np.ndarray


@dataclass(frozen=True)
class TraitEstimates:
    """The estimates of one trait. `zero` is that of the largest market in which it is identified."""

    thetas: PartitionedDataset[Thetas]
    als: AlsParameters
    zero: Zero
    blocs: tuple[Bloc, ...] = ()
    shared_variance: float = 0.0  # of the mean theta, from errors that evaluators have in common
    members: PartitionedDataset[GroupMembers] | None = None
    weights: PartitionedDataset[RatingWeights] | None = None
    markets: tuple[Market, ...] = ()
    small_markets: int = 0
