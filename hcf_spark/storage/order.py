"""The order of the runs in an output, which every command and the report follow."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime
from statistics import median_low

from hcf_spark.estimand import build_estimand
from hcf_spark.storage.records import StoredRun
from hcf_spark.summary import Run


def sort_runs(stored_runs: Iterable[StoredRun]) -> list[StoredRun]:
    """Return the runs, oldest first.

    They start in the order in which their ids were first written, so a retry keeps its index. Runs with the
    same estimand then swap indices to follow their ratings. Runs with other estimands may use unrelated tables,
    whose dates are not comparable.
    """
    ordered = sorted(stored_runs, key=lambda stored: (stored.first_finished_at, stored.run.run_id))
    groups: dict[tuple[int, bool], list[int]] = {}
    estimands = [build_estimand(stored.run.settings) for stored in ordered]
    for index, (stored, estimand) in enumerate(zip(ordered, estimands, strict=True)):
        groups.setdefault((estimands.index(estimand), bool(stored.run.summary.time_span)), []).append(index)
    for (_, has_time), indices in groups.items():
        group = [ordered[index] for index in indices]
        runs = [stored.run for stored in group]
        keys: Sequence[date | int] = _find_last_days(runs) if has_time else _find_first_uses(runs)
        for index, source in zip(indices, sorted(range(len(group)), key=keys.__getitem__), strict=True):
            ordered[index] = group[source]
    return ordered


def _find_last_days(runs: Sequence[Run]) -> list[date]:
    """Return the day on which each run's ratings end.

    A `time_span` that extends past `finished_at` ends in a stray date, which earlier releases did not exclude.
    Its end is extrapolated from its start, at the seconds per rating of the other runs.
    """
    spans: list[tuple[Run, datetime, datetime]] = [
        (run, *run.summary.time_span) for run in runs if run.summary.time_span
    ]
    is_stray = [start <= run.finished_at < end for run, start, end in spans]
    rates = [(end - start).total_seconds() / run.summary.rows_used for run, start, end in spans]
    rate = median_low(
        [each for each, stray in zip(rates, is_stray, strict=True) if not stray] or [min(rates)]
    )
    return [
        (start + (end - start) * min(rate / own_rate, 1) if stray else end).date()
        for (_, start, end), own_rate, stray in zip(spans, rates, is_stray, strict=True)
    ]


def _find_first_uses(runs: Sequence[Run]) -> list[int]:
    """Return the index of the first run with each run's ratings and settings.

    A run with other settings, such as an added `group_by`, is no retry: its author expects to read it next.
    """
    keys = [(run.summary.rating_sketch or run.run_id, run.summary.rows_used, run.settings) for run in runs]
    return list(map(keys.index, keys))
