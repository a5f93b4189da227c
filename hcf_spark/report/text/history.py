"""Text about the case list."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from hcf_spark.report.text.layout import escape_control_characters, join_sentences
from hcf_spark.report.text.numbers import format_count, format_number
from hcf_spark.report.text.rows import iter_records

if TYPE_CHECKING:
    import pandas as pd

    from hcf_spark.monitoring.case_list import CaseList

CHANGES = ["newly_flagged", "no_longer_flagged", "still_flagged"]
MEANING = (
    "A case opens when the evidence of all the runs so far is strong enough, allowing for how often one has looked. "
    "It is cleared when later ratings show that the bias is small, and never by a missing flag."
)
_SKIPPED = "The latest run is no new look: it repeats an earlier run's ratings, uses method `paper`, or tests nobody."


def describe_case_list(case_list: "CaseList") -> str:
    series, states = case_list.series, case_list.cases.state.tolist()
    run_ids = [run.run_id for runs in series for run in runs]
    latest = f"opened {len(case_list.newly_opened):,} and cleared {len(case_list.newly_cleared):,}"
    return join_sentences(
        f"After {format_count(len(run_ids), 'look')}: {format_count(states.count('open'), 'open case')}, and "
        f"{states.count('cleared'):,} cleared.",
        f"The latest run {latest}." if case_list.latest.run_id in run_ids else _SKIPPED,
        f"The runs ask {len(series)} different questions, and each has its own list."
        if len(series) > 1
        else "",
    )


def describe_cases(cases: "pd.DataFrame | None", keys: Iterable[tuple[str, str]], decimals: int) -> list[str]:
    """Return the state and dates of the case of each (trait, evaluator) in `keys`; "" without a case list."""
    if cases is None:
        return ["" for _ in keys]
    descriptions = {(row.trait, row.evaluator): _describe_case(row, decimals) for row in iter_records(cases)}
    return [descriptions.get(key, "The runs so far have opened no standing case on them.") for key in keys]


def format_event(case: Any, event: str) -> str | None:
    """Return the date and the run at which `case` was "opened" or "cleared", or None if it was not."""
    date, run_id = getattr(case, f"{event}_on"), getattr(case, f"{event}_run_id")
    return date and join_sentences(f"{date:%Y-%m-%d}", run_id and f"(run {run_id})")


def _describe_case(case: Any, decimals: int) -> str:
    theta = format_number(case.opened_theta, decimals, signed=True)
    opened = f"opened on {format_event(case, 'opened')}, at a bias of {theta}"
    text = f"They have an open case. It {opened}, and stays open until later ratings show a small bias."
    if case.state == "cleared":
        text = f"Their case was cleared on {format_event(case, 'cleared')}. It had {opened}."
    return escape_control_characters(text)
