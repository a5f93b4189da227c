"""A test for a change in an evaluator's bias at an unknown time.

At each candidate change point, the treated-control gap of step 4's residuals is compared before and after. Each
period has its own intercept, so drift in the mean rating is not a change in bias.
"""

import numpy as np
from scipy import special

from hcf_spark.stats.ragged import Groups

SEGMENT_COUNT = 16  # with equal numbers of an evaluator's ratings
_MIN_CELL_COUNT = 3


def find_change_point(
    cells: Groups,
    time: np.ndarray,
    error: np.ndarray,
    noise: np.ndarray,
    dof: np.ndarray,
    precision: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each evaluator's p-value and most likely change time. `cells` are evaluator × trait value.

    The p-value is NaN if no candidate has `_MIN_CELL_COUNT` treated and control ratings in both periods.
    """
    size = cells.size // 2
    segment, starts = _assign_segments(Groups(cells.codes // 2, size), time)
    segments = Groups(cells.codes * SEGMENT_COUNT + segment, cells.size * SEGMENT_COUNT)
    score = error if precision is None else precision * error
    exposure = segments.counts if precision is None else segments.sum(precision)
    count, exposure, total, squares = map(
        _sum_periods, (segments.counts, exposure, segments.sum(score), segments.sum(score**2))
    )
    is_feasible = count.min((0, 2)) >= _MIN_CELL_COUNT
    count, exposure = np.maximum(count, 1), np.where(count > 0, exposure, 1)
    gap = np.diff(total / exposure, axis=2)[:, :, 0]
    variance = np.asarray((1 / exposure).sum(2))
    # With a rare outcome, one event in a short period would be significant under the homoskedastic variance alone.
    robust = ((squares - total**2 / count) / exposure**2).sum((0, 2))
    t = is_feasible * np.abs(gap[1] - gap[0]) / np.sqrt(np.maximum(noise[:, None] * variance.sum(0), robust))
    best, tail_probability = t.argmax(1), special.stdtr(dof, -t.max(1))
    # Hunter's bound: one candidate's tail probability, plus upcrossing probabilities between adjacent ones.
    odds = variance[1] / variance[0]
    correlation = np.sqrt(np.minimum(odds[:, :-1] / odds[:, 1:], 1))
    crossing = special.owens_t(
        special.ndtri(tail_probability)[:, None], np.sqrt((1 - correlation) / (1 + correlation))
    )
    p = 2 * tail_probability + 4 * (crossing * is_feasible[:, 1:] * is_feasible[:, :-1]).sum(1)
    return np.where(is_feasible.any(1), np.minimum(p, 1), np.nan), starts[np.arange(size), best + 1]


def _sum_periods(by_segment: np.ndarray) -> np.ndarray:
    """Return sums of shape (before or after, evaluator, trait value, candidate change point)."""
    cumulative = by_segment.reshape(-1, 2, SEGMENT_COUNT).cumsum(2)
    return np.stack([cumulative[..., :-1], cumulative[..., -1:] - cumulative[..., :-1]])


def _assign_segments(evaluators: Groups, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each rating's segment (equal for tied times), and the first time in or after each segment."""
    order = np.lexsort([time, evaluators.codes])
    evaluator_index, position = evaluators.codes[order], np.arange(len(time))
    is_new = (np.diff(evaluator_index, prepend=-1) != 0) | (np.diff(time[order], prepend=0) != 0)
    earlier_count = (
        np.maximum.accumulate(position * is_new)
        - (evaluators.counts.cumsum() - evaluators.counts)[evaluator_index]
    )
    segment, starts = np.empty(len(time), np.intp), np.full((evaluators.size, SEGMENT_COUNT), np.inf)
    segment[order] = earlier_count * SEGMENT_COUNT // evaluators.counts[evaluator_index]
    np.minimum.at(starts.ravel(), evaluators.codes * SEGMENT_COUNT + segment, time)
    return segment, np.minimum.accumulate(starts[:, ::-1], axis=1)[:, ::-1]
