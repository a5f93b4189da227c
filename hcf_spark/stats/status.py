"""Evaluator statuses, encoded as indices into `schema.Status`."""

from typing import TYPE_CHECKING

import numpy as np

from hcf_spark.errors import InputError
from hcf_spark.schema import Status

if TYPE_CHECKING:
    from hcf_spark.config import Settings

STATUSES = np.array([status.value for status in Status], object)
STATUS_CODES = {status: np.int8(index) for index, status in enumerate(Status)}
TESTED = STATUS_CODES[Status.TESTED]
MIN_OVERLAP = 0.02  # share of the trait's variance that other regressors must leave


def assign_initial_status(
    n: np.ndarray, n_treated: np.ndarray, varies: np.ndarray, min_counts: tuple[int, int, int]
) -> np.ndarray:
    """Return statuses from the counts alone. `min_counts` is the required treated, control and total ratings."""
    reasons = {
        Status.NO_USABLE_RATINGS: n == 0,
        Status.TOO_FEW_TREATED: n_treated < min_counts[0],
        Status.TOO_FEW_CONTROL: n - n_treated < min_counts[1],
        Status.TOO_FEW_RATINGS: n < min_counts[2],
        Status.CONSTANT_RATINGS: ~varies,
    }
    return np.select(list(reasons.values()), [STATUS_CODES[reason] for reason in reasons], TESTED).astype(
        np.int8
    )


def demote_status(status: np.ndarray, mask: np.ndarray, reason: Status) -> np.ndarray:
    """Return `status` with `tested` replaced by `reason` where `mask` is True."""
    return np.where(mask & (status == TESTED), STATUS_CODES[reason], status)


def count_statuses(counts: np.ndarray) -> dict[str, int]:
    return {name: int(count) for name, count in zip(STATUSES, counts, strict=True) if count}


def require_testable(statuses: dict[str, int], settings: "Settings", conflicting: int = 0) -> None:
    if statuses.get(Status.TESTED):
        return
    remedies = {
        Status.TOO_FEW_TREATED: f"fewer than {settings.min_treated} treated ratings (lower --min-treated)",
        Status.TOO_FEW_CONTROL: f"fewer than {settings.min_control} control ratings (lower --min-control)",
        Status.TOO_FEW_RATINGS: f"fewer than {settings.min_ratings} ratings (lower --min-ratings)",
        Status.CONSTANT_RATINGS: "one rating for everything (check --rating)",
        Status.NO_USABLE_RATINGS: f"no usable rating ({conflicting:,} rows give a pair both trait values)",
        Status.DISCONNECTED: "no peers on the same items (audit one block at a time with --where)",
        Status.NO_OVERLAP: "no overlap: the controls predict the trait (drop the one that does from --controls), "
        "or too few strata have both of its values (check --strata)",
        Status.REFERENCE: "a place in --reference (list only the panel there)",
        Status.COPY: "the same ratings as another account",
        Status.INSEPARABLE: "traits that cannot be told apart (drop one from --treatment)",
        Status.FIT_FAILED: "a failed fit (check the learners, or lower --dml-folds)",
    }
    reasons = "; ".join(f"{count:,} with {remedies[Status(status)]}" for status, count in statuses.items())
    raise InputError(
        f"none of the {sum(statuses.values()):,} evaluators can be tested: {reasons}. "
        "Evaluators with few ratings can be pooled with --group-by"
    )
