"""The balance check of `randomized`: a trait that was assigned at random is unrelated to the controls."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.partitions import Covariates, EvaluatorPartition, OriginalRatings
from hcf_spark.errors import InputError
from hcf_spark.stats.ragged import Groups
from hcf_spark.stats.records import Record

_MAX_STANDARDIZED_DIFFERENCE = 0.1  # the usual threshold of negligible imbalance (Austin 2009)
_FALSE_REFUSAL_RATE = 0.001  # over all traits and controls, by Bonferroni's bound
_SAMPLE_SIZE = 100_000  # ratings


class _BalanceSample(Record):
    """Ratings, with `treated` and `controls` demeaned within evaluator and stratum."""

    treated: np.ndarray
    controls: np.ndarray
    clusters: np.ndarray  # a column of hashes for each unit at which the trait may have been assigned


def require_balance(dataset: RatingDataset, control_names: tuple[str, ...]) -> None:
    """Raise InputError if a control differs both significantly and materially between treated and control ratings."""
    sample = dataset.engine.sample(
        partial(_sample_ratings, dataset.control_levels),
        dataset.statistics.rating_count,
        _SAMPLE_SIZE,
        ratings=dataset.evaluators,
        covariates=dataset.covariates,
        original=dataset.original_ratings,
    )
    critical_z = -special.ndtri(_FALSE_REFUSAL_RATE / 2 / len(control_names) / sample.treated.shape[1])
    clusterings = [Groups(codes, len(keys)) for codes, keys in map(pd.factorize, sample.clusters.T)]
    for trait, treated in zip(dataset.statistics.traits, sample.treated.T, strict=True):
        score = treated[:, None] * sample.controls
        variances = [
            np.square(score).sum(0),
            *(np.square(clusters.sum(score)).sum(0) for clusters in clusterings),
        ]
        is_significant = np.abs(score.sum(0)) > critical_z * np.sqrt(np.max(variances, 0))
        difference = score.sum(0) / np.maximum((treated @ treated) * sample.controls.std(0), 1e-6)
        if len(
            unbalanced := np.flatnonzero(is_significant & (np.abs(difference) > _MAX_STANDARDIZED_DIFFERENCE))
        ):
            details = ", ".join(
                f"{control_names[index]!r} by {difference[index]:+.2f}" for index in unbalanced
            )
            raise InputError(
                f"the trait {trait.name!r} is unbalanced on the controls, so it does not look randomized. Treated "
                f"ratings differ from control ratings, in standard deviations, on {details}. If the trait was "
                "assigned within blocks, name them with `strata` (--strata); if the trait itself changes a "
                "control, take that out of `controls`; otherwise drop `randomized` (--randomized)"
            )


def _sample_ratings(
    levels: tuple[int, ...],
    ratings: EvaluatorPartition,
    covariates: Covariates,
    original: OriginalRatings,
    quota: int,
) -> _BalanceSample:
    strata, rows = (
        covariates.group_strata(ratings.evaluators),
        slice(None, None, 1 + len(ratings.y) // (quota + 1)),
    )
    hashes = [original.item_hash[original.item], covariates.owner]
    if covariates.stratum is not None:
        hashes.append(covariates.stratum ^ ratings.evaluator)
    clusters = np.column_stack([keys for keys in hashes if keys is not None])
    treated, controls = ratings.regression.treated, covariates.encode_controls(levels)
    return _BalanceSample(strata.demean(treated)[rows], strata.demean(controls)[rows], clusters[rows])
