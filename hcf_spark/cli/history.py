"""The commands that read stored runs: `runs`, `compare`, `cases`, `report` and `explain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import hcf_spark
from hcf_spark.cli.tables import MAX_ROWS, format_label, format_row_count, print_table
from hcf_spark.errors import SettingsError
from hcf_spark.report.text.history import MEANING, describe_case_list
from hcf_spark.report.text.layout import Section, escape_control_characters, render_terminal_text
from hcf_spark.report.text.numbers import choose_decimals, format_number, format_probability
from hcf_spark.report.text.rows import iter_records
from hcf_spark.summary import Summary

if TYPE_CHECKING:
    import pandas as pd

Out = Annotated[str, typer.Argument(help="The directory or catalog schema that `hcf-spark run` wrote to.")]
RunId = Annotated[str | None, typer.Option(help="The run. By default, the latest.")]
CsvFile = Annotated[Path | None, typer.Option("--csv", help="Write all rows here, for a spreadsheet.")]


def list_runs(out: Out) -> None:
    """List the complete runs in an output, oldest first."""
    from hcf_spark.audit import open_store

    rows = [
        (
            run.run_id,
            f"{run.finished_at:%Y-%m-%d %H:%M}",
            _format_time_span(run.summary),
            run.summary.method,
            *(f"{count:,}" for count in (run.summary.rows_used, run.summary.tested, run.summary.flagged)),
        )
        for run in open_store(out).list_runs()
    ]
    header = ("Run", "Finished (UTC)", "Rated", "Method", "Ratings", "Tested", "Flagged")
    print_table(f"Runs in {out}", header, rows, "" if rows else "There is no complete run.")


def compare_runs(
    out: Out,
    run_id: RunId = None,
    earlier: Annotated[
        str | None, typer.Option(help="The run to compare with. By default, the one before.")
    ] = None,
    csv_file: CsvFile = None,
    groups: Annotated[
        tuple[str, str] | None, typer.Option(metavar="A B", help="Compare two groups of the run instead.")
    ] = None,
) -> None:
    """Show who is newly flagged, still flagged and no longer flagged since an earlier run."""
    from hcf_spark.storage.export import write_csv

    if groups and (earlier or csv_file):
        raise SettingsError("--groups compares two groups of one run: leave out --earlier and --csv")
    later_audit = hcf_spark.read_audit(out, run_id)
    if groups:
        _print_group_differences(later_audit.compare_groups(*groups))
        return
    earlier_audit = later_audit.earlier(earlier)
    changes = later_audit.compare_runs(earlier_audit)
    print(f"Run {later_audit.run_id} against run {earlier_audit.run_id}")
    for change in ("newly_flagged", "still_flagged", "no_longer_flagged"):
        rows = changes.filter("change", [change])
        _print_changes(
            change, rows.count(), rows.select(limit=MAX_ROWS).to_pylist(), bool(later_audit.summary.traits)
        )
    if csv_file:
        write_csv(changes, csv_file, order_by=())


def list_cases(out: Out, csv_file: CsvFile = None) -> None:
    """Show the list of cases, whose false-discovery rate holds over all the runs in an output."""
    from hcf_spark.audit import read_case_list
    from hcf_spark.storage.export import write_csv

    case_list = read_case_list(out)
    print(render_terminal_text([Section(f"Cases in {out}", [describe_case_list(case_list), MEANING])]))
    for state, cases in case_list.cases.groupby("state", sort=False):
        _print_cases(state, cases, by_trait=case_list.cases.trait.nunique() > 1)
    if csv_file:
        write_csv(case_list.to_table(), csv_file, order_by=())
        print(f"\nCases: {csv_file.resolve()}")


def write_report(
    out: Out,
    html: Annotated[Path | None, typer.Option(help="Write the report here.")] = None,
    run_id: RunId = None,
    pseudonyms: Annotated[bool, typer.Option(help="Replace ids in the report, for sharing.")] = False,
    csv_file: CsvFile = None,
) -> None:
    """Write a run as one offline HTML file, or its effects as CSV."""
    if not (html or csv_file):
        raise SettingsError("nothing to write: give --html FILE, --csv FILE or both")
    if pseudonyms and csv_file:
        raise SettingsError("the CSV export holds the real ids: write it in a call without --pseudonyms")
    audit = hcf_spark.read_audit(out, run_id)
    if html:
        audit.to_html(html, pseudonyms)
        print(f"Report: {html.resolve()}")
    if csv_file:
        audit.to_csv(csv_file)
        print(f"Effects: {csv_file.resolve()}")


def explain_evaluator(
    out: Out,
    evaluator: Annotated[
        str, typer.Argument(help="The evaluator's id. Put -- before one that starts with -.")
    ],
    html: Annotated[
        Path | None, typer.Option(help="Also write a printable page with figures, which names nobody else.")
    ] = None,
    run_id: RunId = None,
) -> None:
    """Show one evaluator's case, flagged or not: the finding, its uncertainty, and the ratings behind it."""
    explanation = hcf_spark.read_audit(out, run_id).explain(evaluator)
    print(explanation)
    if html:
        explanation.to_html(html)
    print(f"\nPage: {html.resolve()}" if html else "\nWith --html FILE, this is a page with figures.")


def _format_time_span(summary: Summary) -> str:
    span = "{:%Y-%m-%d} to {:%Y-%m-%d}".format(*summary.time_span) if summary.time_span else ""
    return f"{span}, {summary.stray_dates:,} stray" if summary.stray_dates else span


def _format_estimate(theta: float, se: float, decimals: int) -> str:
    return f"{format_number(theta, decimals, signed=True)} ({format_number(se, decimals)})"


def _print_changes(change: str, count: int, changes: list[dict[str, Any]], by_trait: bool) -> None:
    decimals = choose_decimals(*(row["later_theta"] or row["earlier_theta"] for row in changes))

    def format_run(row: dict[str, Any], run: str) -> str:
        if row[f"{run}_theta"] is None:
            return row[f"{run}_status"]
        return f"{_format_estimate(row[f'{run}_theta'], row[f'{run}_se'], decimals)}, q {row[f'{run}_q_value']:.2g}"

    rows = [
        (
            format_label(row["evaluator"], row["trait"], by_trait),
            format_run(row, "earlier"),
            format_run(row, "later"),
            {True: "yes", False: "no", None: ""}[row["beyond_noise"]],
        )
        for row in changes
    ]
    header = ("Evaluator", "Earlier theta (se)", "Later theta (se)", "Changed beyond noise")
    print_table(change.replace("_", " ").capitalize(), header, rows, format_row_count(count))


def _print_cases(state: str, cases: "pd.DataFrame", by_trait: bool) -> None:
    decimals = choose_decimals(*cases.opened_theta)
    rows = [
        (
            format_label(row.evaluator, row.trait, by_trait),
            row.opened_run_id,
            format_number(row.opened_theta, decimals, signed=True),
            row.cleared_run_id or row.last_run_id,
            _format_estimate(row.theta, row.se, decimals),
        )
        for row in iter_records(cases.head(MAX_ROWS))
    ]
    last_run = "Last tested by" if state == "open" else "Cleared by"
    header = ("Evaluator", "Opened by", "Theta then", last_run, "Latest theta (se)")
    print_table(state.capitalize(), header, rows, format_row_count(len(cases)))


def _print_group_differences(differences: "pd.DataFrame") -> None:
    decimals = choose_decimals(*differences.ci_low, *differences.ci_high)
    rows = [
        (
            row.trait,
            format_number(row.difference, decimals, signed=True),
            format_number(row.se, decimals),
            *(format_number(limit, decimals, signed=True) for limit in (row.ci_low, row.ci_high)),
            format_probability(row.p_value),
        )
        for row in differences.itertuples()
    ]
    first, second = map(escape_control_characters, differences.iloc[0][["first", "second"]])
    header = ("Trait", "Difference", "Standard error", "95% from", "to", "p-value")
    print_table(f"Theta of group {first} minus that of group {second}", header, rows)
