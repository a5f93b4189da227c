"""Each rating's contribution to its evaluator's theta, and theta per period."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.partitions import Covariates, EvaluatorPartition, OriginalRatings, Profiles
from hcf_spark.dataset.scale import Scale
from hcf_spark.engine.interface import PartitionedDataset
from hcf_spark.engine.table import ResultTable
from hcf_spark.methods.calibrated.dml import compute_precision
from hcf_spark.methods.estimates import RatingWeights, Thetas
from hcf_spark.results.effects import Decisions, Inference, get_trait_names, to_timestamps
from hcf_spark.schema import EVIDENCE, PERIOD_EFFECTS
from hcf_spark.stats.ragged import Groups
from hcf_spark.stats.records import Text
from hcf_spark.stats.status import TESTED
from hcf_spark.stats.traits import is_treated

if TYPE_CHECKING:
    from hcf_spark.config import Settings

_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_EPOCH_MONDAY = np.datetime64("1970-01-05")


class _Contributions(NamedTuple):
    """The ratings of selected rows of `Thetas`."""

    row: np.ndarray  # in the evaluator partition
    theta_row: np.ndarray  # the row of `Thetas`
    treated: np.ndarray
    weight: np.ndarray
    excess: np.ndarray  # rating minus its expectation without bias, on the model scale


def build_evidence_tables(
    dataset: RatingDataset, inference: Inference, settings: "Settings"
) -> dict[str, ResultTable]:
    engine, traits, tables = dataset.engine, get_trait_names(dataset), {}
    weights = engine.union(*(part.weights for part in inference.estimates if part.weights))
    inputs: dict[str, PartitionedDataset] = {
        "ratings": dataset.evaluators,
        "thetas": inference.thetas,
        "weights": weights,
    }
    inputs |= {"profiles": dataset.profiles, "covariates": dataset.covariates}
    if settings.evidence != "none":
        kernel = partial(_build_evidence, traits, dataset.scale, settings.evidence == "all")
        tables["evidence"] = engine.create_table(
            EVIDENCE, kernel, **inputs, decisions=inference.decisions, original=dataset.original_ratings
        )
    if settings.period and (time_span := dataset.statistics.time_span):
        tables["period_effects"] = engine.create_table(
            PERIOD_EFFECTS, partial(_build_period_effects, traits, settings.period, time_span), **inputs
        )
    return tables


def _compute_contributions(
    is_selected: np.ndarray, ratings: EvaluatorPartition, thetas: Thetas, weights: RatingWeights
) -> _Contributions:
    def iter_traits() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for trait in range(ratings.intercepts.shape[1] - 1):
            trait_rows = np.flatnonzero(thetas.trait == trait)
            row, evaluators = ratings.find_rows(thetas.local_index[trait_rows])
            yield row, trait_rows[evaluators.codes], is_treated(ratings.traits[row], trait)

    row, theta_row, treated = map(np.concatenate, zip(*iter_traits(), strict=True))
    mask = is_selected[theta_row]
    row, theta_row, treated = row[mask], theta_row[mask], treated[mask]
    weight = weights.weight[mask].astype(float)
    error = weights.error[mask]
    evaluators = Groups(theta_row, len(is_selected))
    # Ridge residuals retain part of the gap. The remainder of theta is assigned to the treated ratings.
    remainder = (thetas.theta / thetas.unit - evaluators.sum(weight * error))[theta_row] / evaluators.sum(
        weight * treated
    )[theta_row]
    return _Contributions(row, theta_row, treated, weight, error + remainder * treated)


def _build_evidence(
    traits: Text,
    scale: Scale,
    include_unflagged: bool,
    ratings: EvaluatorPartition,
    thetas: Thetas,
    weights: RatingWeights,
    profiles: Profiles,
    covariates: Covariates,
    decisions: Decisions,
    original: OriginalRatings,
) -> dict[str, Any]:
    part = _compute_contributions(
        thetas.status == TESTED if include_unflagged else decisions.flagged, ratings, thetas, weights
    )
    row, theta_row, treated, weight, excess = (
        values[np.argsort(part.theta_row, kind="stable")] for values in part
    )
    return {
        "evaluator": profiles.id.take(thetas.local_index[theta_row]),
        "trait": traits.take(thetas.trait[theta_row]),
        "item": original.item_id.take(original.item[row]),
        "rating": original.rating[row],
        "treated": treated,
        "expected": original.rating[row] + scale.compute_change(original.rating[row], -excess),
        "contribution": thetas.unit[theta_row] * weight * excess,
        "owner": None if original.owner is None else original.owner.take(row),
        "item_label": None if original.item_label is None else original.item_label.take(original.item[row]),
        "rated_at": None if covariates.time is None else to_timestamps(covariates.time[row]),
    }


def _build_period_effects(
    traits: Text,
    period: str,
    time_span: tuple[datetime, datetime],
    ratings: EvaluatorPartition,
    thetas: Thetas,
    weights: RatingWeights,
    profiles: Profiles,
    covariates: Covariates,
) -> dict[str, Any]:
    assert covariates.time is not None and thetas.noise is not None
    part = _compute_contributions(thetas.status == TESTED, ratings, thetas, weights)
    day = covariates.time[part.row] // 86_400
    first_day, last_day = (limit.timestamp() // 86_400 for limit in time_span)
    in_span = (day >= first_day) & (day <= last_day)  # a stray date belongs to no period
    part = _Contributions(*(values[in_span] for values in part))
    day, days = pd.factorize(day[in_span].astype(np.int64))
    starts, start = np.unique(_truncate_to_period(days.astype("M8[D]"), period), return_inverse=True)
    codes, pairs = pd.factorize(part.theta_row * len(starts) + start[day], sort=True)
    theta_row, cells = pairs // max(len(starts), 1), Groups(2 * codes + part.treated, 2 * len(pairs))
    precision = compute_precision(ratings.evaluators, covariates.weight)
    precision = np.ones(len(part.row)) if precision is None else precision[part.row]
    count, exposure = cells.counts.reshape(-1, 2), cells.sum(precision).reshape(-1, 2)
    total_exposure = Groups(theta_row, len(thetas.theta)).sum(exposure)[theta_row]
    exposure = np.where(count, exposure, np.nan)
    mean = cells.sum(precision * part.excess).reshape(-1, 2) / exposure
    # A period's variance is theta's, plus the extra sampling variance of its smaller counts.
    added_variance = (1 / exposure - 1 / total_exposure).sum(1) * (thetas.noise * thetas.unit**2)[theta_row]
    return {
        "evaluator": profiles.id.take(thetas.local_index[theta_row]),
        "trait": traits.take(thetas.trait[theta_row]),
        "period": starts[pairs % max(len(starts), 1)],
        "n": count.sum(1),
        "n_treated": count[:, 1],
        "theta": (mean[:, 1] - mean[:, 0]) * thetas.unit[theta_row],
        "se": np.sqrt(thetas.se[theta_row] ** 2 + added_variance),
    }


def _truncate_to_period(day: np.ndarray, period: str) -> np.ndarray:
    if period == "week":
        return day - (day - _EPOCH_MONDAY) % np.timedelta64(7, "D")
    month = day.astype("M8[M]")
    return (month - (month.astype(int) % _MONTHS[period]).astype("m8[M]")).astype("M8[D]")
