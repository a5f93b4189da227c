"""Series of comparable runs, and the sequences of their rating windows that count no rating twice."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from hcf_spark.monitoring.comparability import (
    count_shared_ratings,
    find_incompatibility,
    get_trait_columns,
    has_same_ratings,
)
from hcf_spark.stats.sketch import BINS
from hcf_spark.summary import Run, Summary

_OVERLAP_TOLERANCE = 0.05  # share of a window's ratings that may be edited, deleted or seen again
_SKETCH_Z_SCORE = 5  # standard errors; a year of weekly runs has over a thousand pairs
_MAX_DISJOINT_JACCARD = 0.004  # the Jaccard index that the sketches of disjoint sets can show
# These bound the work per analysis. They do not apply to the first sequence, which has most of the error rate.
_MAX_WINDOW_COUNT = 6
_MAX_ACTIVE_SEQUENCES = 128


@dataclass
class WindowSequence:
    """Interim analyses of which each contains the ratings of the previous one, or is disjoint from all."""

    weight: float  # its share of the error rate; those of a series add up to less than 1
    analyses: list[int] = field(default_factory=list)
    has_ended: list[bool] = field(default_factory=list)  # whether each analysis is the last of its window
    windows: list[list[int]] = field(default_factory=list)  # `analyses`, grouped by the window that they grow

    def append(self, analysis: int, is_new_window: bool) -> None:
        if is_new_window:
            self.windows.append([])
        else:
            self.has_ended[-1] = False
        self.windows[-1].append(analysis)
        self.analyses.append(analysis)
        self.has_ended.append(True)


def group_into_series(runs: Iterable[Run]) -> list[list[Run]]:
    """Group `runs` by estimand, keeping their order. A repeat on the same ratings is dropped."""
    all_series: list[list[Run]] = []
    for run in filter(_can_open_cases, runs):
        series = next((each for each in all_series if is_same_series(each[0], run)), None)
        if series is None:
            all_series.append([run])
        elif not any(has_same_ratings(other.summary, run.summary) for other in series):
            series.append(run)
    return all_series


def build_window_sequences(summaries: Sequence[Summary]) -> list[WindowSequence]:
    """Return the window sequences of a series.

    Growing windows form one sequence. Any other analysis starts a sequence and extends every one that it can:
    disjoint windows extend all, and sliding windows those that they no longer overlap.
    """
    counts, shared = np.array([summary.rows_used for summary in summaries]), count_shared_ratings(summaries)
    sequences: list[WindowSequence] = []
    active: list[WindowSequence] = []
    for current, count in enumerate(counts):
        error = np.sqrt(np.maximum(count / counts - 1, 0) / BINS)
        contains = shared[current] / counts >= 1 - _OVERLAP_TOLERANCE - _SKETCH_Z_SCORE * error
        is_disjoint = shared[current] <= np.maximum(
            _OVERLAP_TOLERANCE * np.minimum(count, counts), _MAX_DISJOINT_JACCARD * (count + counts)
        )
        has_grown = False
        for sequence in active:
            *ended, latest = is_disjoint[[window[-1] for window in sequence.windows]].tolist()
            if all(ended) and (latest or contains[sequence.windows[-1]].all()):
                sequence.append(current, is_new_window=latest)
                has_grown |= not latest
        if not has_grown:
            sequences.append(WindowSequence(_compute_weight(len(sequences))))
            sequences[-1].append(current, is_new_window=True)
            later = sequences[1:][-_MAX_ACTIVE_SEQUENCES:]
            active = [sequences[0], *(each for each in later if len(each.windows) < _MAX_WINDOW_COUNT)]
    return sequences


def _compute_weight(sequence_index: int) -> float:
    """Return 0.9 for the first sequence, plus a term of an infinite series that sums to 0.1."""
    return 0.9 * (sequence_index == 0) + 0.3 / ((sequence_index + 3) * (sequence_index + 4))


def _can_open_cases(run: Run) -> bool:
    return run.summary.method == "calibrated" and run.summary.tested > 0


def is_same_series(one: Run, other: Run) -> bool:
    """Return whether the runs are comparable and have the same traits, since each is adjusted for the others."""
    return (
        set(get_trait_columns(one)) == set(get_trait_columns(other))
        and find_incompatibility(one, other) is None
    )
